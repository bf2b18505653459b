"""The patch rule: a patch is looked for by what it adds, in each form that a corpus may hold it."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from bundlekit._dedup.sketching.notices import split_notices
from bundlekit._dedup.sketching.prints import Prints, merged, own_prints, prints_of, shingles_of
from bundlekit._dedup.sketching.sets import without
from bundlekit._fingerprint.text import as_utf8, is_binary
from bundlekit._task.patch_apply import Tree, apply_to_tree
from bundlekit._task.patch_parser import PatchError, parse_patch
from bundlekit._util.limits import Limits

# Looser than the parser: a patch that git would refuse gives its answer away all the same.
_HUNK = re.compile(rb"^@@ -\d[^\n]*+\n((?:(?!--- [^\n]*+\n\+\+\+ )[-+ \\][^\n]*+\n|\r?\n)*+)", re.MULTILINE)
_START = re.compile(rb"\s*+(?:diff -|--- |Index: |From [0-9a-f]{40}|commit [0-9a-f]{40})")
_HEADER = re.compile(rb"^(?:diff -|index |--- |\+\+\+ |(?:new|deleted) file mode )[^\n]*+\n", re.MULTILINE)

Lines = list[bytes]


class Patch(NamedTuple):
    """`whole` is of the patch's own text, `forms` of one file's change each, and `patched` the files that result."""

    whole: Prints
    forms: list[Prints]
    patched: list[tuple[bytes, Prints]]
    around: list[bytes]
    """The script that holds the patch, if one does."""
    originals: Prints
    """Of the lines that the patch expects to find. They are still in all the others."""


def starts_as_patch(text: bytes) -> bool:
    return bool(_START.match(text.removeprefix(codecs.BOM_UTF8)))


def has_hunks(text: bytes) -> bool:
    return b"\n@@ -" in text and bool(_HUNK.search(text))


def touched_paths(text: bytes) -> set[str] | None:
    """None if the patch cannot be read."""
    try:
        return {path for file in parse_patch(_tidied(text)) for path in (file.old_path, file.new_path) if path}
    except PatchError:
        return None


def patched_files(text: bytes, tree: Tree | None, limits: Limits) -> dict[str, bytes | None]:
    """Empty if there is no repo, or the patch does not apply to it."""
    if tree and len(text) <= limits.max_document_size:
        with suppress(PatchError):
            return apply_to_tree(parse_patch(_tidied(text)), tree, limits.max_document_size).contents()
    return {}


def read_changes(text: bytes, results: list[bytes], *, blind: bool) -> Patch:
    """`results` are the patched files, if known."""
    text = _tidied(text)
    files = list(_hunks_by_file(text))
    originals = prints_of([_side(hunk, b"- ") for hunks in files for hunk in hunks], blind=blind)
    as_written, forms = [], []
    for hunks in files:
        if found := _forms(hunks, blind=blind and not results):
            as_written.append(found[0])
            forms += found[:-1] if results else found
    patched = [(content, _patched_prints(content, blind)) for content in results]
    return Patch(
        merged(as_written),
        forms,
        [(content, prints) for content, prints in patched if prints is not None],
        [] if starts_as_patch(text) else [_HEADER.sub(b"", part) for part in _HUNK.split(text)[::2]],
        originals,
    )


def _tidied(text: bytes) -> bytes:
    text = text.removeprefix(codecs.BOM_UTF8)
    if text.count(b"\r\n") == text.count(b"\n"):
        text = text.replace(b"\r\n", b"\n")
    return text if text.endswith(b"\n") else text + b"\n"


def _hunks_by_file(text: bytes) -> Iterator[list[Lines]]:
    hunks: list[Lines] = []
    end = 0
    for hunk in _HUNK.finditer(text):
        if hunks and hunk.start() != end:
            yield hunks
            hunks = []
        hunks.append([line if line[:1] in b"-+" else b" " + line for line in _lines(hunk[1])])
        end = hunk.end()
    if hunks:
        yield hunks


def _lines(body: bytes) -> Lines:
    return [line + b"\n" for line in body.split(b"\n")[:-1] if not line.startswith(b"\\")]


def _side(hunk: Lines, marks: bytes) -> bytes:
    return b"".join(line[1:] for line in hunk if line[:1] in marks)


def _forms(hunks: list[Lines], *, blind: bool) -> list[Prints]:
    """As written, reversed, the added lines alone, and the new side. Nothing for a file that is only stock text."""
    sides = [_side(hunk, b"+ ") for hunk in hunks]
    if len(sides) == 1 and not _side(hunks[0], b"- ") and own_prints(sides[0], blind=False, shingled=False)[1]:
        return []
    stretches, notice = split_notices(sides[0])
    forms = [
        prints_of([_side(hunk, b"-+ ") for hunk in hunks]),
        prints_of([_side(_reversed(hunk), b"-+ ") for hunk in hunks]),
        prints_of([b"".join(_side(hunk, b"+") for hunk in hunks)]),
        prints_of(sides, blind=blind),
    ]
    if notice:
        notices = without(shingles_of(sides[:1]), shingles_of(stretches))
        forms = [form.minus(notices) for form in forms]
    return forms


def _reversed(hunk: Lines) -> Lines:
    """In the order of the diff that undoes this one, as in data sets whose patch puts the bug in."""
    runs = groupby(hunk, lambda line: line[:1] == b" ")
    return [line for _, run in runs for line in sorted(run, key=lambda line: line[:1] == b"-")]


def _patched_prints(content: bytes, blind: bool) -> Prints | None:
    """None for stock text."""
    if is_binary(content):
        return Prints()
    prints, apart = own_prints(as_utf8(content), blind=blind, shingled=True)
    return None if apart else prints
