"""Is this path a task or a pack, or is it training data? A corpus may be huge, so little of it is read to tell."""

import re
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from bundlekit._bundle.opening import read_documents
from bundlekit._bundle.searching import packed_as
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.archive import archive_members
from bundlekit._integrity.listing import ENVELOPE, MANIFEST, STATEMENT
from bundlekit._integrity.members import MAC_FOLDER, Member, chunks_of, is_litter
from bundlekit._integrity.received import MAX_ROOT_DEPTH
from bundlekit._util.limits import Limits

_DECLARATION = re.compile(rb'"format"\s*:\s*"predev-(?:task|pack)/')
_ABOVE = rf"((?:[^/]*/){{0,{MAX_ROOT_DEPTH}}}?)"
_DOCUMENT = re.compile(rf"{_ABOVE}({'|'.join(map(re.escape, (*ENVELOPE, MANIFEST)))})")
_IN_LAYOUT = re.compile(rf"{_ABOVE}(?:env|qa-evidence|trajectories|tasks|PROVENANCE\.withheld|{MAC_FOLDER})/")
_MOST_STRANGERS = 1000


def is_delivery(path: Path, limits: Limits) -> bool:
    """A damaged one is one too, as long as it shows what it was."""
    with suppress(Refusal, OSError):
        if path.is_dir():
            documents = read_documents(path, limits)
            return any(_DECLARATION.search(documents.get(name, b"")) for name in (STATEMENT, MANIFEST))
        if path.is_file() and _is_packed(path):
            with closing(archive_members(path, limits)) as members:
                return _holds_one(members, limits)
    return False


def _is_packed(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(packed_as(file.read(512)))


def _holds_one(members: Iterable[Member], limits: Limits) -> bool:
    """Whether everything lies below one folder that declares itself. Stock `tar` may put its documents last."""
    roots, folders, strangers, is_enveloped = set[str](), set[str](), 0, False
    try:
        for member in members:
            if member.kind == "d" or (
                member.name.rpartition("/")[2].startswith((".", "Thumbs")) and _is_litter(member)
            ):
                continue
            document = _DOCUMENT.fullmatch(member.name)
            is_enveloped |= bool(document and not folders and document[2] in ENVELOPE and document[1].count("/") <= 1)
            folders.add("".join(f"{part}/" for part in member.name.split("/")[:-1][:MAX_ROOT_DEPTH]))
            if document and member.size <= limits.max_document_size:
                if _DECLARATION.search(b"".join(chunks_of(member.content))):
                    roots.add(document[1])
            elif not _IN_LAYOUT.match(member.name):
                strangers += 1
            if not roots and strangers > _MOST_STRANGERS:
                return False
            if roots and is_enveloped:
                break
    except Refusal:
        if not roots:
            return is_enveloped
    root = min(roots, key=len, default=None)
    return root is not None and all(each.startswith((root, f"{MAC_FOLDER}/")) for each in folders)


def _is_litter(member: Member) -> bool:
    return is_litter(member.name, next(iter(chunks_of(member.content)), b""))
