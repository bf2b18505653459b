"""The `secrets` check: the bundle holds no private key or access token, except those declared as dummies."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from bundlekit._audit.check import Caveat, CheckResult, ContentCheck
from bundlekit._audit.documents import Unpacker
from bundlekit._bundle.searching import Window, windows
from bundlekit._findings.content_codes import SECRET_ACKNOWLEDGED, SECRET_FOUND, SECRET_UNSCANNED
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import MANIFEST, REPO, Entry
from bundlekit._task.task import TESTS, Task
from bundlekit._util.limits import MIB
from bundlekit._util.secrets import HEADER_CREDENTIAL, LONGEST, redacted, secrets_in
from bundlekit._util.units import counted, first_few

_WINDOW = MIB


class _Excerpt(NamedTuple):
    """`entry` is None for the bundle's names and link targets."""

    entry: Entry | None
    member: str
    has_lines: bool
    window: Window


@dataclass
class _FoundSecret:
    """One secret, and where in each file it is first seen."""

    kind: str
    places: dict[str, str] = field(default_factory=dict)


def check_secrets(task: Task) -> CheckResult:
    unpacker = Unpacker(task.snapshot, task.limits)
    secrets = _found_secrets(task, unpacker)
    reasons = {dummy.id.strip().lower(): dummy.reason for dummy in task.manifest.dummy_secrets}
    findings = [_finding(id_, found, reasons.get(id_)) for id_, found in secrets.items()]
    for path, why in unpacker.unscanned.items():
        findings.append(SECRET_UNSCANNED.at(redacted(path), f"Not searched to its end for secrets: {why}."))
    for id_ in () if task.snapshot.absent else sorted(reasons.keys() - secrets.keys()):
        message = f"`dummy_secrets` lists {redacted(id_)[:40]!r}, which is the id of no secret in the bundle."
        findings.append(SECRET_ACKNOWLEDGED.at(MANIFEST, message, "Copy the id from the finding, or drop the entry."))
    dummies = len(reasons.keys() & secrets.keys())
    caveats = [Caveat(f"{counted(dummies, 'secret')} declared dummy")] if dummies else []
    if unpacker.unscanned:
        caveats.append(Caveat("archives not fully searched"))
    other = "other " if dummies else ""
    detail = f"no {other}private key or known token form in {len(task.snapshot.files()):,} files"
    return CheckResult(findings, detail, caveats=caveats)


def _found_secrets(task: Task, unpacker: Unpacker) -> dict[str, _FoundSecret]:
    copies: dict[str, list[Entry]] = {}
    for entry in task.snapshot.files():
        copies.setdefault(entry.sha256, []).append(entry)
    found: dict[str, _FoundSecret] = {}
    for piece in _pieces(task, unpacker, (entries[0] for entries in copies.values())):
        for secret in secrets_in(piece.window.data):
            if piece.window.start <= secret.start < piece.window.stop:
                places = found.setdefault(secret.id, _FoundSecret(secret.kind)).places
                paths = [entry.path for entry in copies[piece.entry.sha256]] if piece.entry else [""]
                if paths[0] not in places:
                    places.update(dict.fromkeys(paths, _place(piece, secret.start)))
    return found


def _pieces(task: Task, unpacker: Unpacker, entries: Iterable[Entry]) -> Iterator[_Excerpt]:
    for entry in entries:
        for document in unpacker.documents(entry):
            for window in windows(document.chunks, _WINDOW, LONGEST, count_lines=document.has_lines):
                yield _Excerpt(entry, document.member, document.has_lines, window)
    names = "".join(f"{entry.path}\n{entry.target or ''}\n" for entry in task.snapshot.entries.values())
    for window in windows([names.encode(errors="replace")], _WINDOW, LONGEST):
        yield _Excerpt(None, "", False, window)


def _place(piece: _Excerpt, offset: int) -> str:
    if not piece.entry:
        return " in a file's name or a link's target"
    line = piece.window.lines_before + piece.window.data.count(b"\n", 0, offset) + 1
    place = f" on line {line:,}" if piece.has_lines else ""
    return f"{place} in its member {piece.member}" if piece.member else place


def _finding(id_: str, found: _FoundSecret, reason: str | None) -> Finding:
    (path, place), *others = found.places.items()
    message = f"Holds {found.kind}{place}, with the id {id_}."
    if others:
        message += f" It is also in {first_few([other or 'a name' for other, _ in others], 5)}."
    if reason is not None:
        return SECRET_ACKNOWLEDGED.at(redacted(path), redacted(f"{message} The vendor declares it a dummy: {reason}"))
    entry = f'{{"id": "{id_}", "reason": "…"}}'
    hint = f"Revoke it and remove every copy. If it is a dummy, add {entry} to `dummy_secrets` in manifest.json."
    # A project's tests and manuals are full of made-up headers, which a trajectory may then quote.
    is_doubtful = found.kind == HEADER_CREDENTIAL and any(p.startswith((f"{REPO}/", f"{TESTS}/")) for p in found.places)
    return SECRET_FOUND.at(redacted(path), redacted(message), hint, severity="warning" if is_doubtful else "error")


CHECK = ContentCheck(
    "secrets",
    check_secrets,
    codes=[SECRET_FOUND, SECRET_ACKNOWLEDGED, SECRET_UNSCANNED],
    needs=[lambda task: task.snapshot.absent],
    quotes=False,
    runs_without_parts=True,
    fork="secrets",
)
