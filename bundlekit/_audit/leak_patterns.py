"""Work out what the agent can see, and which text of the solution and hidden tests to search it for."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import groupby
from posixpath import basename, splitext
from typing import Literal, NamedTuple

from bundlekit._audit.leak_text import (
    Shingle,
    code_runs,
    compact,
    fingerprints,
    fingerprints_among,
    joined_words,
    shingles,
    words,
)
from bundlekit._findings.content_codes import LEAK_SOLUTION, LEAK_TESTS
from bundlekit._findings.findings import Code, Finding, Severity
from bundlekit._fingerprint.scheme import as_utf8, is_binary
from bundlekit._integrity.listing import FILE_KINDS, REPO, Entry
from bundlekit._integrity.snapshot import Escape
from bundlekit._task.harbor_env import STEPS, harbor_config
from bundlekit._task.image import reach
from bundlekit._task.patch_parser import FilePatch, Hunk, PatchError, parse_patch
from bundlekit._task.solution import solution_patch, solved_files
from bundlekit._task.sources import CASE
from bundlekit._task.task import ENV, ENVIRONMENT, EVIDENCE, SOLUTION, TESTS, TRAJECTORIES, Task
from bundlekit._util.workers import cached_property

FEWEST_SHINGLES = 12
COMMON_FROM = 8
"""Text that more files than this hold is boilerplate. Nothing is looked up by it, which keeps the search linear."""
_FEWEST_IN_A_SCRIPT = 30
_SMALLEST_BINARY = 16
# With nothing that checks, a function of this name is sample input, as for a linter.
_BARE_TEST = re.compile(rb"^[ \t]*+(?:public )?(?:function|func) test\b", re.MULTILINE)
_CHECK = re.compile(rb"\bassert|\bexpect\(|REWARD|reward\.(?:txt|json)")
TEST_PATH = re.compile(r"test|spec", re.IGNORECASE)
PROSE = re.compile(r"\.(?:md|mdx|rst|txt|adoc|po)$|(?:^|/)(?:CHANGE|NEWS|HISTORY|METADATA)[^/.]*$")
DATA = re.compile(r"\.(?:jsonl?|[ct]sv|ya?ml|toml|ini|cfg|conf|env|xml|txt|md|out)$")
_ANSWERS = re.compile(r"expected|golden|answer|\.snap$", re.IGNORECASE)
_TEST_NAME = re.compile(r"^test_.*\.py$|[._](?:test|spec)\.\w+$")
_HEREDOC = re.compile(rb"<<-?[ \t]*+[\"']?(\w++)[\"']?[^\n]*+\n")
_COPIES = re.compile(r"""\b(?:cp|mv|install) [^\n;&|]{0,60}?(?:solution|[)}]|DIR)"?/([\w./-]+)"? +"?([^\s"';]+\.\w+)""")
_WRITES = re.compile(rb"\bcat\b[^|;&]*?>(?!>)[ \t]*+[\"']?([^\s\"'<>;]+)|\btee [\"']?([^-\s\"'<>;][^\s\"'<>;]*)")


_DECLARED = re.compile(
    rb"^[ \t]*+(?:(?:export|default|async|pub|public|private|static|abstract|final) )*+"
    rb"(?:def|class|function|func|fn|fun|interface|struct|enum|trait) (?:\([^)\n]*\) )?(\w{3,})"
    rb"|^(?:export )?(?:const|let|type) (\w{3,})"
    rb"|^[ \t]*+(?:public )?void (\w{3,})\("
    rb"|^[ \t]*+(?:it|test)(?:\.\w+)?[( ]\s*+[\"'`]([^\n\"'`]{3,})",
    re.MULTILINE,
)


def within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(folder + "/")


@dataclass
class AgentView:
    task: Task
    visible: dict[str, Severity] = field(default_factory=dict)
    """Each entry that can reach the agent, and the severity of a leak in it."""
    links: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        steps = self.followed(f"{ENV}/steps")
        self.steps = [f"{steps}/{name}" for name in self.task.snapshot.children(steps)]
        self.solutions = [SOLUTION, *(f"{step}/solution" for step in self.steps)]
        self.tests = [TESTS, *(f"{step}/tests" for step in self.steps)]
        self._hidden = dict.fromkeys([*self.solutions, EVIDENCE, TRAJECTORIES], LEAK_SOLUTION)
        self._hidden |= dict.fromkeys(self.tests, LEAK_TESTS)
        self._hidden = {self.followed(folder): code for folder, code in self._hidden.items()}
        self.reach = reach(self.task)
        self.visible = {path: each for path, each in self.reach.paths.items() if path in self.task.snapshot.entries}
        for path, severity in sorted(self.visible.items(), key=lambda item: item[1]):
            if self.task.snapshot.entries[path].target is not None:
                self._reach(path, severity)
        for step in self.steps:
            self._reach(f"{step}/workdir", "error")

    def severity(self, path: str, member: str = "", source: str = "") -> Severity | None:
        """That of a leak of `source` in this place. A step may start with the work of the steps before it."""
        if path in self.reach.paths or (path, member.partition("/")[0]) in self.reach.texts:
            return self.reach.severity(path, member)
        order = {step: n for n, step in enumerate(harbor_config(self.task).steps)} if source else {}
        made, given = (order.get(each.removeprefix(f"{STEPS}/").partition("/")[0], -1) for each in (source, path))
        return "warning" if 0 <= made < given else self.visible.get(path)

    def followed(self, path: str) -> str:
        with suppress(Escape):
            if (resolved := self.task.links.resolve(path)) is not None:
                return resolved
        return path

    def files(self, path: str) -> Iterator[tuple[str, Entry]]:
        """The files at or below `path`, by the names that they have there; a link gives the file that it leads to."""
        for entry in self._entries(self.followed(path)):
            target = self.task.snapshot.entries.get(self.followed(entry.path)) if entry.target else entry
            if target and target.kind in FILE_KINDS:
                yield entry.path, target

    def _entries(self, path: str) -> list[Entry]:
        snapshot = self.task.snapshot
        return [snapshot.entries[path]] if path in snapshot.entries else snapshot.under(path)

    def _reach(self, start: str, severity: Severity) -> None:
        pending, walked = [(start, start)], set()
        while pending:
            origin, path = pending.pop()
            target = self.followed(path)
            if target != start and (exposed := self._exposed(target)):
                self.links += [
                    code.at(origin, f"The link leads to {folder}.", "Remove the link.", severity=severity)
                    for code, folder in exposed.items()
                ]
            elif target not in walked:
                walked.add(target)
                for entry in self._entries(target):
                    if entry.path not in self.visible:
                        self.visible[entry.path] = severity
                        if entry.target is not None:
                            pending.append((entry.path if within(entry.path, ENVIRONMENT) else origin, entry.path))

    def _exposed(self, target: str) -> dict[Code, str]:
        exposed: dict[Code, str] = {}
        for folder, code in self._hidden.items():
            # The name may differ in case, and still lead there on macOS or Windows.
            inside, above = within(target.lower(), folder.lower()), within(folder.lower(), target.lower())
            if inside or (above and self.task.snapshot.exists(folder)):
                exposed.setdefault(code, target if inside else f"a folder that holds {folder}")
        return exposed


class Change(NamedTuple):
    """What a patch does to one file. `new` is None if that is not known."""

    patch: FilePatch
    old: bytes
    new: bytes | None


@dataclass(eq=False)
class LeakPattern:
    """`patch` is all that a patch adds and `part` what it adds to one file; the other kinds are whole files."""

    code: Code
    source: str
    kind: Literal["patch", "part", "script", "test", "answers", "binary"]
    texts: list[bytes]
    known: list[bytes]
    """Earlier versions of the texts, which the repo may rightly hold."""
    change: Change | None = None
    code_text: bytes = b""
    """Of a solution's file: its text without the data that it writes out."""
    shingles: set[Shingle] = field(init=False)
    names: set[bytes] = field(init=False)

    def __post_init__(self) -> None:
        old_lines = {line for text in self.known for line in text.splitlines() if line.strip()}
        self.shingles = _code_shingles(run for text in self.texts for run in _runs_without(old_lines, text))
        self.names = {name for text in self.texts for name in _declared_names(text)}
        for text in self.known:
            self.shingles.difference_update(_shingles_outside_comments(text))
            self.names -= _declared_names(text)


class _File(NamedTuple):
    """A file or a here-document of the solution or the tests. `target` is the path that it has, or is written to."""

    code: Code
    source: str
    text: bytes
    target: str
    is_script: bool = False
    heredocs: tuple["_File", ...] = ()


@dataclass
class LeakPatterns:
    view: AgentView
    found: list[LeakPattern] = field(default_factory=list)
    patches: dict[str, tuple[Code, list[Change]]] = field(default_factory=dict)
    too_large: list[str] = field(default_factory=list)
    binaries: dict[tuple[int, str], LeakPattern] = field(default_factory=dict)
    """The solution's binary files, by size and SHA-256."""

    def __post_init__(self) -> None:
        root = self.view.followed(REPO)
        self._repo = {path[len(root) + 1 :]: entry for path, entry in self.view.files(REPO)}
        beside = ((path, entry) for path, entry in self.view.files(ENVIRONMENT) if not within(path, root))
        self.start = {path.removeprefix(ENVIRONMENT + "/"): entry for path, entry in beside} | self._repo
        """The environment's files, by their paths in the repo or beside the Dockerfile."""
        self.files: list[_File] = []
        binaries = []
        for code, folders in ((LEAK_SOLUTION, self.view.solutions), (LEAK_TESTS, self.view.tests)):
            for path, entry in (file for folder in folders for file in self.view.files(folder)):
                is_read = entry.size <= self.view.task.limits.max_document_size
                if not is_read:
                    self.too_large.append(path)
                if is_read and not is_binary(text := self.read(entry)):
                    self.files += _with_heredocs(code, path, text)
                elif code is LEAK_SOLUTION and basename(path) != ".DS_Store":
                    binaries.append((path, entry))
        scripts = (file.text.decode(errors="replace") for file in self.files if file.is_script)
        copied = {f"{SOLUTION}/{name}": target for script in scripts for name, target in _COPIES.findall(script)}
        self.files = [file._replace(target=copied.get(file.source, file.target)) for file in self.files]
        for file in self.files:
            self._add(file)
        for path, entry in binaries:
            starter = self._starter(path)
            if not (starter and starter.sha256 == entry.sha256 and self._replaces_files):
                self._add_binary(path, entry.size, entry.sha256)

    def _add(self, file: _File) -> None:
        code, name = file.code, basename(file.source)
        if not file.is_script and not _TEST_NAME.search(name) and (files := _as_patch(file.text)):
            self._add_patch(code, file.source, files)
        elif code is LEAK_SOLUTION:
            if not self._is_left_as_it_is(file):
                self._add_file(file, "script", _FEWEST_IN_A_SCRIPT)
        elif _declares_cases(file.text) or _TEST_NAME.search(name):
            self._add_file(file, "test", 4)
        elif _CHECK.search(file.text) and re.search("test|grade|verif|check|run|eval", name.replace("conftest", "")):
            self._add_file(file, "script", _FEWEST_IN_A_SCRIPT)
        elif _ANSWERS.search(file.source.removeprefix("env/")):
            self._add_file(file, "answers", FEWEST_SHINGLES)

    def _add_file(self, file: _File, kind: Literal["script", "test", "answers"], least: int) -> None:
        if len(words(file.text)) <= least:
            return
        known = list(self._extended(file.target or file.source, file.text, kind == "test"))
        code_text = b"" if _is_data(file) else file.text
        for each in (file, *file.heredocs) if file.code is LEAK_SOLUTION else ():
            if self._differs_from_starter(each) or self._is_left_as_it_is(each):
                known.append(self.read(self._starter(each.target)))
            if each is not file and _is_data(each):
                code_text = code_text.replace(each.text, b"")
        self.found.append(LeakPattern(file.code, file.source, kind, [file.text], known, code_text=code_text))

    def _add_binary(self, source: str, size: int, digest: str) -> None:
        if size >= _SMALLEST_BINARY:
            self.binaries[size, digest] = LeakPattern(LEAK_SOLUTION, source, "binary", [], [])

    def _starter(self, target: str) -> Entry | None:
        """The file of the environment that a file written to `target` replaces."""
        if target.startswith("/tmp/"):
            return None
        return next((self.start[path] for path in reversed(_endings(target)) if path in self.start), None)

    def _differs_from_starter(self, file: _File) -> bool | None:
        """None if it replaces no file."""
        starter = self._starter(file.target)
        return _code_lines(self.read(starter)) != _code_lines(file.text) if starter else None

    def _is_left_as_it_is(self, file: _File) -> bool:
        """Whether the solution writes a starter file back unchanged, and does its work in other files."""
        if file.is_script or self._differs_from_starter(file) is not False:
            return False
        return self._replaces_files or (file.target != file.source and self._writes_files)

    @cached_property
    def _replaces_files(self) -> bool:
        return any(self._differs_from_starter(file) for file in self.files if file.code is LEAK_SOLUTION)

    @cached_property
    def _writes_files(self) -> bool:
        own = [file for file in self.files if file.code is LEAK_SOLUTION and not file.is_script]
        written = (file for file in own if file.target not in ("", file.source) or _as_patch(file.text))
        return any(not self._starter(file.target) for file in written)

    def _add_patch(self, code: Code, path: str, files: list[FilePatch]) -> None:
        task = self.view.task
        solved = (solved_files(task) if self.view.followed(path) == solution_patch(task) else None) or {}
        changes = [
            Change(file, self.read(self._repo.get(file.old_path or "")), solved.get(file.path)) for file in files
        ]
        self.patches[path] = code, changes
        moved_files = {entry.sha256 for file in files if (entry := self._repo.get(file.old_path or ""))}
        for change in changes if code is LEAK_SOLUTION else ():
            if change.new and is_binary(change.new) and (digest := sha256(change.new).hexdigest()) not in moved_files:
                self._add_binary(f"{change.patch.path} as {path} leaves it", len(change.new), digest)
        removed = [b"".join(hunk.removed) for file in files for hunk in file.hunks]
        uncommented = [re.sub(rb"#|//", b" ", text) for text in removed]
        whole = LeakPattern(code, path, "patch", [], [])
        known = {s for text in [*(c.old for c in changes), *uncommented] for s in _shingles_outside_comments(text)}
        moved = {name for text in removed for name in _declared_names(text)}
        for change in changes:
            part = LeakPattern(
                code, path, "part", [run for hunk in change.patch.hunks for run in _added_runs(hunk)], [], change
            )
            part.shingles -= known
            part.names -= moved
            part.known = [change.old]
            if code is LEAK_TESTS and not _declares_cases(b"".join([change.old, *part.texts])):
                continue
            whole.shingles |= part.shingles
            whole.names |= part.names
            whole.texts += part.texts
            whole.known += part.known
            self.found.append(part)
        self.found.append(whole)

    def _extended(self, path: str, text: bytes, is_test: bool) -> Iterator[bytes]:
        """Earlier versions of `text` in the repo: files of the same name, or else files that it mostly contains."""
        code = compact(b"".join(code_runs(text)))
        by_ending = (self._by_ending.get(ending, []) for ending in _endings(path))
        namesakes = [self.read(entry) for entry in next((few for few in by_ending if len(few) <= COMMON_FROM), [])]
        own = set(fingerprints(text))
        earlier = [other for other in namesakes if code not in compact(b"".join(code_runs(other)))]
        yield from earlier
        if any(not own.isdisjoint(fingerprints(other)) for other in namesakes):
            return
        names, own_shingles = _declared_names(text), _code_shingles([text])
        suffix = splitext(path)[1] if is_test else ""
        holders = (self._holders.get(value, []) for value in own)
        for other_path in sorted({other for few in holders if len(few) <= COMMON_FROM for other in few}):
            entry = self.start[other_path]
            if not (other_path.endswith(suffix) and len(text) // 20 < entry.size < 2 * len(text)):
                continue
            if is_test and not TEST_PATH.search(other_path):
                continue
            theirs = fingerprints(other := self.read(entry))
            if theirs and not own.isdisjoint(theirs) and len(own.intersection(theirs)) >= 0.6 * len(set(theirs)):
                their_words = words(other)
                joined = joined_words(their_words)
                lacks_a_name = any(name not in joined for name in names)
                if lacks_a_name or (not is_test and own_shingles.difference(shingles(their_words))):
                    yield other

    @cached_property
    def _by_ending(self) -> dict[str, list[Entry]]:
        found: dict[str, list[Entry]] = {}
        for path, entry in self._repo.items():
            for ending in _endings(path):
                found.setdefault(ending, []).append(entry)
        return found

    @cached_property
    def _holders(self) -> dict[int, list[str]]:
        """The repo's files, by each fingerprint that they share with the solution or the tests."""
        shared = fingerprints_among({value for file in self.files for value in fingerprints(file.text)})
        largest = 2 * max(len(file.text) for file in self.files)
        found: dict[int, list[str]] = {}
        for path, entry in self._repo.items():
            for value in shared(self.read(entry)) if entry.size < largest else ():
                found.setdefault(value, []).append(path)
        return found

    def read(self, entry: Entry | None) -> bytes:
        task = self.view.task
        return as_utf8(task.snapshot.read(entry.path)) if entry and entry.size <= task.limits.max_document_size else b""


def _endings(path: str) -> list[str]:
    """`a/b/c` gives `c`, `b/c` and `a/b/c`."""
    parts = path.split("/")
    return ["/".join(parts[-count:]) for count in range(1, min(len(parts), 12) + 1)]


def _code_lines(text: bytes) -> list[bytes]:
    return [line.rstrip() for line in b"".join(code_runs(text)).splitlines() if line.strip()]


def _is_data(file: _File) -> bool:
    return not file.is_script and bool(DATA.search(file.target) or re.match(rb'\s*+[\[{]\s*+["{]', file.text))


def _declares_cases(text: bytes) -> bool:
    return bool(CASE.search(text) or (_BARE_TEST.search(text) and _CHECK.search(text)))


def _shingles_outside_comments(text: bytes) -> Iterator[Shingle]:
    """A solution that was only commented out is still there to be read, so comments excuse nothing."""
    return shingles(words(b"\n".join(code_runs(text))))


def _runs_without(old_lines: set[bytes], text: bytes) -> list[bytes]:
    """The stretches between old lines. A shingle across the seam would be missing from a copy of the new ones."""
    return [b"\n".join(lines) for is_old, lines in groupby(text.splitlines(), old_lines.__contains__) if not is_old]


def _added_runs(hunk: Hunk) -> list[bytes]:
    """Each stretch of added lines, with no context line inside it."""
    runs: list[list[bytes]] = [[]]
    position = 0
    for line in hunk.new:
        if position < len(hunk.added) and line == hunk.added[position]:
            runs[-1].append(line)
            position += 1
        elif runs[-1]:
            runs.append([])
    return [b"".join(run) for run in runs if run]


def _as_patch(text: bytes) -> list[FilePatch]:
    if b"\n@@ -" in text:
        with suppress(PatchError):
            return parse_patch(text.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\n") + b"\n")
    return []


def _with_heredocs(code: Code, path: str, text: bytes) -> list[_File]:
    is_script = text.startswith(b"#!") or path.endswith(".sh")
    bodies = enumerate(_heredocs(text) if is_script else (), 1)
    heredocs = tuple(_File(code, f"{path} (here-document {number})", body, to) for number, (body, to) in bodies)
    return [*heredocs, _File(code, path, text, path, is_script, heredocs)]


def _heredocs(script: bytes) -> Iterator[tuple[bytes, str]]:
    """Each body, and the path of the file that it replaces or creates, if any."""
    position = 0
    while opening := _HEREDOC.search(script, position):
        closing = re.compile(rb"^\t*%s\r?$" % opening[1], re.MULTILINE).search(script, opening.end())
        if not closing:
            return
        writes = _WRITES.search(script[script.rfind(b"\n", 0, opening.start()) + 1 : opening.end()][:1000])
        target = (writes[1] or writes[2]).decode(errors="replace") if writes else ""
        yield script[opening.end() : closing.start()], target
        position = closing.end()


def _code_shingles(texts: Iterable[bytes]) -> set[Shingle]:
    return {shingle for text in texts for run in code_runs(text) for shingle in shingles(words(run))}


def _declared_names(text: bytes) -> set[bytes]:
    """The functions, types and test cases that `text` declares, each as its words between spaces."""
    names = (words(b"".join(groups)) for groups in _DECLARED.findall(text))
    return {b" %s " % b" ".join(name) for name in names if name}
