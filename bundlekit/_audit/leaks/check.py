"""Nothing that the agent can see gives the answer away."""

import binascii
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from posixpath import splitext

from bundlekit._audit.documents import Unpacker
from bundlekit._audit.leaks.history import history_by_content, history_by_name, repository_of, store_of
from bundlekit._audit.leaks.instruction import gives_no_lines_away, points_to_no_fix
from bundlekit._audit.leaks.needles import Needle, Needles
from bundlekit._audit.leaks.search import Match, Search
from bundlekit._audit.leaks.text import spelt_out, words
from bundlekit._audit.leaks.view import View, within
from bundlekit._audit.outcome import Outcome
from bundlekit._findings.content_codes import LEAK_GIT_HISTORY, LEAK_SOLUTION, LEAK_TESTS, LEAK_UNSCANNED
from bundlekit._findings.findings import Finding, Severity
from bundlekit._fingerprint.text import as_utf8
from bundlekit._integrity.listing import FILE_KINDS, Entry
from bundlekit._integrity.names import REPO
from bundlekit._task.solution import is_already_solved, solution_patch
from bundlekit._task.task import ENV, ENVIRONMENT, Task
from bundlekit._util.limits import MIB
from bundlekit._util.secrets import redacted
from bundlekit._util.windows import windows

_WINDOW = 4 * MIB
_BASE64_FILE = re.compile(rb"(?:[A-Za-z0-9+/]{60,}+\r?\n){2}|[A-Za-z0-9+/]{120}")
_BASE64_RUN = re.compile(rb"[A-Za-z0-9+/]{60,}+(?:\r?\n[A-Za-z0-9+/]{60,}+)*+(?:\r?\n[A-Za-z0-9+/]++(?==|\s|$))?")
_ELSEWHERE = " It is outside the repo, so make sure that the image does not keep it."


@dataclass
class _Contents:
    """What one file holds, each thing with the member of the file that holds it."""

    history: dict[str, str] = field(default_factory=dict)
    matches: list[tuple[str, Match]] = field(default_factory=list)


def check_leaks(task: Task) -> Outcome:
    view = View(task)
    needles = Needles(view)
    search, unpacker = Search(needles), Unpacker(task.snapshot, task.limits)
    files = [entry for path in view.visible if (entry := task.snapshot.entries[path]).kind in FILE_KINDS]
    held = dict(_holders(files, unpacker, search))
    findings = [
        *_no_history(view, held),
        *view.links,
        *_repo_is_unsolved(task),
        *_no_copies(view, needles, search, held),
        *_instructions_give_nothing_away(view, needles, search),
        *(LEAK_UNSCANNED.at(path, f"Not searched to its end: {why}.") for path, why in unpacker.unscanned.items()),
        *(LEAK_UNSCANNED.at(path, "Too large to be looked for (--max-document-size).") for path in needles.too_large),
    ]
    sought = {"solution": LEAK_SOLUTION, "hidden tests": LEAK_TESTS}
    missed = [name for name, code in sought.items() if not any(needle.code is code for needle in needles.found)]
    caveats = [f"no {' or '.join(missed)} to search for"] if missed else []
    caveats += ["archives not fully searched"] if unpacker.unscanned else []
    names = ", ".join(["history", *(name for name in sought if name not in missed)])
    detail = f"{len(files):,} files that can reach the agent searched for {names}"
    if not view.visible:
        detail, caveats = "there is no environment to search", ["no environment searched for leaks"]
    return Outcome(list(map(_without_secrets, findings)), detail, not view.visible, ", ".join(caveats))


def _without_secrets(found: Finding) -> Finding:
    return Finding(found.code, found.severity, redacted(found.path), redacted(found.message), found.hint)


def _holders(files: list[Entry], unpacker: Unpacker, search: Search) -> Iterator[tuple[str, _Contents]]:
    """What is found depends on a file's suffix, and how sure it is on its path. So only a clean copy is passed over."""
    clean: set[tuple[str, str]] = set()
    for entry in files:
        if (kind := (entry.sha256, splitext(entry.path)[1])) not in clean:
            found = _contents(entry, unpacker, search)
            if found.history or found.matches:
                yield entry.path, found
            else:
                clean.add(kind)


def _contents(entry: Entry, unpacker: Unpacker, search: Search) -> _Contents:
    found = _Contents()
    for member, chunks, _ in unpacker.documents(entry):
        if member and (root := history_by_name(member)):
            found.history[root] = "version history"
        for window in windows(chunks, _WINDOW, _WINDOW // 4):
            if not window.start and (history := history_by_content(window.data)):
                found.history.setdefault(store_of(member), history)
            for data in (window.data, *_decoded(window.data)):
                found.matches += [(member, match) for match in search.matches(member or entry.path, data)]
    return found


def _decoded(data: bytes) -> Iterator[bytes]:
    """What a file holds in base64, as in an inline source map or a script that pipes to `base64 -d`."""
    is_named = b"base64" in data
    if _BASE64_FILE.match(data) or (is_named and re.search(rb"base64(?: +-|\.b64decode)", data)):
        yield from map(_bytes_of, _BASE64_RUN.findall(data))
    elif is_named:
        yield from map(_bytes_of, re.findall(rb"base64,([A-Za-z0-9+/]{60,}+)", data))


def _bytes_of(run: bytes) -> bytes:
    run = run.translate(None, b"\r\n")
    return binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + b"==")


def _no_history(view: View, held: dict[str, _Contents]) -> Iterator[Finding]:
    found: dict[str, tuple[str, Severity]] = {}
    withheld: dict[str, Severity] = {
        part: "error" if within(part, REPO) else "warning"
        for part in view.task.snapshot.absent
        if within(part, ENVIRONMENT)
    }
    for path, severity in (view.visible | withheld).items():
        if root := history_by_name(path):
            found.setdefault(root, ("It is version history, or points to some.", severity))
        elif root := repository_of(path, view.task.snapshot.exists):
            found.setdefault(root, ("It is a git repository under another name.", severity))
    for path, contents in held.items():
        for member, form in list(contents.history.items())[:1]:
            if not any(within(path, root) for root in found):
                root = store_of(path)
                message = f"It holds {form}{f', at {member}' * bool(member)}."
                found[root] = message, view.visible[path]
    for root, (message, severity) in found.items():
        yield LEAK_GIT_HISTORY.at(root, message + _ELSEWHERE * (severity != "error"), severity=severity)


def _repo_is_unsolved(task: Task) -> Iterator[Finding]:
    if is_already_solved(task):
        message = f"The repo is already solved: {solution_patch(task)} does not apply, but can be taken out of it."
        yield LEAK_SOLUTION.at(REPO, message, "Ship the repo as it was before the fix.")


def _no_copies(view: View, needles: Needles, search: Search, held: dict[str, _Contents]) -> Iterator[Finding]:
    matched = {match.needle for contents in held.values() for _, match in contents.matches}
    scattered = search.mostly_found({needle for needle in matched if needle.change and needle.shingles})
    for path, contents in held.items():
        for code in (LEAK_SOLUTION, LEAK_TESTS):
            ranked = []
            for member, (needle, sure, what, is_exact) in contents.matches:
                if needle.code is code:
                    sure = sure or (needle.source in scattered and needle.kind == "part" and not is_exact)
                    sure = sure and not _is_regression_test(needle, path, needles, matched)
                    ranked.append((sure, needle.kind == "patch", member, what))
            if ranked:
                sure, _, member, what = max(ranked)
                message = f"Its member {member} holds {what}." if member else f"It holds {what}."
                in_repo = view.visible[path] == "error"
                severity: Severity = "error" if sure and in_repo else "warning"
                yield code.at(path, message + _ELSEWHERE * (not in_repo), severity=severity)


def _is_regression_test(needle: Needle, path: str, needles: Needles, matched: set[Needle]) -> bool:
    """Whether it is one of the repo's own tests, which the grader restores at its own path beside the hidden ones."""
    relative = needle.source.partition("/tests/")[2]
    if needle.kind != "test" or "/" not in relative or not path.endswith("/" + relative):
        return False
    text = spelt_out(words(needle.texts[0]))
    new_names = (name for each in needles.found if each.code is LEAK_SOLUTION for name in each.names)
    others_are_hidden = any(each.kind == "test" and each not in matched for each in needles.found)
    return others_are_hidden and not any(name in text for name in new_names)


def _instructions_give_nothing_away(view: View, needles: Needles, search: Search) -> Iterator[Finding]:
    snapshot = view.task.snapshot
    for path in (f"{folder}/instruction.md" for folder in (ENV, *view.steps)):
        if not snapshot.is_file(target := view.followed(path)):
            continue
        with snapshot.open(target) as file:
            text = as_utf8(file.read(view.task.limits.max_document_size))
        found = [
            finding
            for source, (code, changes) in needles.patches.items()
            if code is LEAK_SOLUTION
            for finding in gives_no_lines_away(path, text, source, changes)
        ]
        for needle, sure, what, _ in search.matches(path, text):
            # A patch can consist of signatures that the instruction must give, so here it counts only as a diff.
            is_share = needle.code is LEAK_SOLUTION and needle.kind in ("patch", "part") and b"\n@@ " not in text
            if sure and not is_share:
                found.append(needle.code.at(path, f"It holds {what}."))
        yield from {finding.code: finding for finding in sorted(found, key=lambda f: f.severity == "error")}.values()
        yield from points_to_no_fix(path, text, needles.found)
