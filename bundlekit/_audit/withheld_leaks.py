"""Find public files that reveal withheld ones, and withhold those that can be."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from posixpath import basename
from typing import NamedTuple

from msgspec.structs import asdict

from bundlekit._audit.base64_runs import WINDOW, windows_with_base64
from bundlekit._audit.documents import Unpacker
from bundlekit._audit.leak_patterns import AgentView, LeakPattern, LeakPatterns
from bundlekit._audit.leak_search import LeakMatch, LeakSearch
from bundlekit._audit.leak_text import joined_words, plain, words
from bundlekit._audit.leaks import (
    check_leaks,
    history_by_content,
    history_by_name,
    is_among_tests,
    repository_of,
)
from bundlekit._bundle.load import Loaded, loaded_from
from bundlekit._bundle.request import Request
from bundlekit._bundle.withholding import Split, withhold
from bundlekit._findings.content_codes import LEAK_SOLUTION, LEAK_TESTS, LEAK_UNSCANNED, LEAK_WITHHELD
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding, has_error
from bundlekit._integrity.listing import Entry, link_targets
from bundlekit._integrity.parts import part_holding, parts_touching
from bundlekit._integrity.received import Received
from bundlekit._integrity.snapshot import Escape, LinkResolver, Snapshot, Store
from bundlekit._report.report import Check
from bundlekit._task.manifest import PACK_FORMAT, TASK_FORMAT, Manifest, TaskManifest
from bundlekit._task.task import ENV, EVIDENCE, TRAJECTORIES, Task, is_beyond_view
from bundlekit._util.limits import Limits
from bundlekit._util.secrets import redacted
from bundlekit._util.units import counted

RUN_FOLDERS = (EVIDENCE, TRAJECTORIES)
QUOTE_BYTES = 32
"""How much of a part's lines a file must quote for signing to be refused."""
HISTORY = "is version history, from which a withheld part may be read"
HISTORY_HINT = "Move it out of the bundle, or name it in the manifest's `exclude`."

# Shorter files, such as rewards, are equal by chance.
_DISTINCTIVE_BYTES = 16
_SHORTEST_NAME = 8
_SHORTEST_LINE = 16
_DIGEST = re.compile(rb"[0-9a-f]{64}")
# Lines that any task may have: imports, and the commands that run a grader or a solution.
_COMMONPLACE = re.compile(rb"^(?:#!|#include|import|from[\w.]+import|if__name__|set-[a-z])|/(?:solution|tests|logs)/")
# Runs with one outcome have equal logs.
_GRADERS_OUTPUT = re.compile(
    rf"(?:{EVIDENCE}|{TRAJECTORIES})/.*/(?:verifier-run\.log|ctrf\.json|reward\.\w+|run\.json)"
)
_DECLARED_CASE = re.compile(
    rb"\b(?:def|func|function|fn|fun|void|sub) +(?:\([^)\n]{0,200}+\) *)?(test\w+)", re.IGNORECASE
)
_CASE_NAME = re.compile(rb" test[^_ ]*(?:_[^_ ]+){3,} | test[^_ ]{16,} ")


class Withheld(NamedTuple):
    """A folder as it will be signed. `added` are the parts that were not asked for."""

    loaded: Loaded
    parts: Split
    rewritten: dict[str, bytes]
    added: list[str]
    findings: list[Finding]


def withhold_with_quotes(
    root: Path, received: Received, store: Store, asked: Sequence[str], request: Request
) -> Withheld:
    """Withhold the `asked` folders, and every gate and run that gives a part away. `received` is left as it is."""
    added: list[str] = []
    while True:
        signed = replace(received, entries=dict(received.entries), documents=dict(received.documents))
        salts, rewritten = withhold(root, signed, store, [*asked, *added], request)
        loaded, parts = loaded_from(signed, store, request.limits, salts)
        if not (loaded.whole and loaded.manifest) or has_error(loaded.findings):
            return Withheld(loaded, parts, rewritten, added, [])
        findings = find_withheld_leaks(loaded.snapshot, loaded.manifest, request.limits)
        more = {_run_folder(each.path, loaded.snapshot) for each in findings}
        if loaded.manifest.format != TASK_FORMAT or not (more := more - {"", *added}):
            return Withheld(
                loaded, parts, rewritten, [each for each in loaded.info.withheld if each in added], findings
            )
        added += more


def also_withheld(added: Iterable[str], verb: str = "also withheld") -> list[Check]:
    names = ", ".join(sorted(added))
    return [Check("withheld", "pass", f"{verb}, for giving a part away: {names}")] if names else []


def _run_folder(path: str, snapshot: Snapshot) -> str:
    """The gate or run that holds `path`, or the folder of them all for a loose file. Otherwise empty."""
    top, *below = path.split("/")
    if top not in RUN_FOLDERS or not below:
        return ""
    return f"{top}/{below[0]}" if snapshot.under(f"{top}/{below[0]}") else top


def find_withheld_leaks(
    snapshot: Snapshot, manifest: Manifest, limits: Limits, *, has_contents: bool = True
) -> list[Finding]:
    """At most one finding for each public file. Without contents or parts, only names and digests are compared."""
    if manifest.format == PACK_FORMAT or not manifest.withheld_folders():
        return []
    secrets, unpacker = Secrets(snapshot, manifest, limits), Unpacker(snapshot, limits)
    history = set(history_folders(entry.path for entry in secrets.public))
    found = dict.fromkeys(history, HISTORY) | dict(_links(snapshot, secrets.parts)) | dict(secrets.seen_by_the_agent())
    for entry in secrets.public:
        if entry.path in found or part_holding(entry.path, history):
            continue
        if original := secrets.files.get(entry.sha256):
            found[entry.path] = f"is identical to the withheld {original}"
        elif has_contents and secrets.parts and (what := secrets.leak_in(entry, unpacker)):
            found[entry.path] = what
    return [
        *(withheld_leak(path, what) for path, what in sorted(found.items())),
        *(
            LEAK_UNSCANNED.at(path, f"Not searched for withheld text: {why}.")
            for path, why in unpacker.unscanned.items()
        ),
    ]


def withheld_leak(path: str, what: str) -> Finding:
    return LEAK_WITHHELD.at(
        redacted(path), redacted(f"It is public, and {what}."), HISTORY_HINT if what == HISTORY else None
    )


def history_folders(paths: Iterable[str]) -> Iterator[str]:
    """The repositories that these files make up. A `.git` that is a file only points elsewhere."""
    files = list(paths)
    for path in files:
        if (root := history_by_name(path)) and root != path:
            yield root
    if heads := [path for path in files if basename(path) == "HEAD"]:
        names = {path[: match.end()] for path in files for match in re.finditer(r"/(?:objects|refs|config)\b", path)}
        yield from filter(None, (repository_of(path, names.__contains__) for path in heads))


def texts_in(entry: Entry, unpacker: Unpacker) -> Iterator[tuple[str, bytes]]:
    """Each member's name, first by itself and then with each window of its text."""
    for member, chunks, _ in unpacker.documents(entry):
        yield member, b""
        for window, decoded in windows_with_base64(chunks):
            yield from ((member, data) for data in (window.data, *unpacker.unpacked(entry.path, decoded)))


def is_history(member: str, data: bytes) -> bool:
    return bool(history_by_content(data) or history_by_name(member) not in (None, member))


def _links(snapshot: Snapshot, parts: Sequence[str]) -> Iterator[tuple[str, str]]:
    targets = link_targets(snapshot.entries)
    resolver = LinkResolver(targets)
    for link in targets:
        with suppress(Escape):
            if not part_holding(link, parts) and part_holding(target := resolver.resolve(link) or "", parts):
                yield link, f"is a link to the withheld {target}, so it shows that name"


class Phrases:
    """Texts to look for, with the source of each. Only those whose rarest word a document has are compared."""

    def __init__(self) -> None:
        self.sources: dict[bytes, str] = {}
        self._by_word: dict[bytes, list[bytes]] = {}

    def add(self, phrase: bytes, own_words: list[bytes], source: str) -> None:
        if own_words and phrase not in self.sources:
            self.sources[phrase] = source
            rarest = min(own_words, key=lambda word: (len(self._by_word.get(word, ())), -len(word)))
            self._by_word.setdefault(rarest, []).append(phrase)

    def found_in(self, data: bytes, spelling: Callable[[bytes], bytes]) -> list[bytes]:
        if not self.sources:
            return []
        found: set[bytes] = set()
        # Traces repeat a whole conversation in every row, and each line is needed only once.
        for line in set(plain(data).split(b"\n")):
            if anchors := self._by_word.keys() & words(line):
                text = spelling(line)
                found.update(phrase for word in anchors for phrase in self._by_word[word] if phrase in text)
        return sorted(found & self.sources.keys())


def spelled_as_name(line: bytes) -> bytes:
    return joined_words(words(line))


def spelled_as_line(line: bytes) -> bytes:
    """Without layout, or the marks of a diff or a traceback."""
    return line.translate(None, b" \t\r\"'").lstrip(b"+->")


def lines_of(data: bytes) -> set[bytes]:
    lines = plain(data).translate(None, b" \t\r\"'").split(b"\n")
    return {bare for line in lines if len(bare := line.lstrip(b"+->")) >= _SHORTEST_LINE}


def is_telling(line: bytes, pattern: LeakPattern) -> bool:
    """Whether a line is more than what any task's grader or solution may have."""
    return not (_COMMONPLACE.search(line) or (pattern.code is LEAK_TESTS and pattern.kind == "script"))


class Secrets:
    """What the parts at hand hold, and the agent is not meant to see: files, lines, names of tests and digests."""

    def __init__(self, snapshot: Snapshot, manifest: Manifest, limits: Limits) -> None:
        self.parts = [folder for folder in manifest.withheld_folders() if folder not in snapshot.absent]
        self.public = [entry for entry in snapshot.files() if not part_holding(entry.path, self.parts)]
        hidden = [entry for part in self.parts for entry in snapshot.files(part) if entry.size >= _DISTINCTIVE_BYTES]
        # Of equal files the first is kept, so that a solution counts before a run's copy of it.
        self.files = {entry.sha256: entry.path for entry in reversed(hidden)}
        self.patterns: list[LeakPattern] = []
        self.names, self.lines = Phrases(), Phrases()
        self._telling: set[bytes] = set()
        self._digests: dict[bytes, str] = {}
        self._view: AgentView | None = None
        if manifest.format == TASK_FORMAT and self.parts:
            with suppress(Refusal):
                # The search reads none of a task's own fields, so a fault in those must not switch it off.
                self._read_task(AgentView(Task(snapshot, TaskManifest(**asdict(manifest)), limits)), hidden)

    def _read_task(self, view: AgentView, hidden: list[Entry]) -> None:
        snapshot, patterns = view.task.snapshot, LeakPatterns(view)
        self.patterns = [each for each in patterns.found if part_holding(each.source, self.parts)]
        self._search, self._view = LeakSearch(patterns), view
        self._withheld_codes = {
            code
            for code, folders in ((LEAK_SOLUTION.code, view.solutions), (LEAK_TESTS.code, view.tests))
            if any(parts_touching(view.followed(folder), self.parts) for folder in folders)
        }
        for pattern in self.patterns:
            for name in _test_names(pattern):
                self.names.add(name, name.split(), pattern.source)
            for line in (line for text in pattern.texts for line in plain(text).split(b"\n")):
                if len(bare := spelled_as_line(line)) >= _SHORTEST_LINE:
                    self.lines.add(bare, words(line), pattern.source)
                    if is_telling(bare, pattern):
                        self._telling.add(bare)
        graders = [view.followed(folder) for folder in (*view.solutions, *view.tests)]
        for entry in self.public:
            original, is_agents = self.files.get(entry.sha256, ""), not is_beyond_view(entry.path)
            # A run may copy a public solution, and a grader the repo's own tests. The leak check tells those apart.
            is_shared = part_holding(entry.path, [ENV]) or _GRADERS_OUTPUT.fullmatch(entry.path)
            is_runs_copy = is_shared and part_holding(original, RUN_FOLDERS)
            if is_runs_copy or (is_agents and part_holding(original, graders)):
                del self.files[entry.sha256]
            if is_agents and entry.size <= WINDOW:
                self._forget(entry.path, snapshot.read(entry.path))
        copied = {entry.sha256 for entry in self.public}
        self._digests = {
            digest.encode(): entry.path
            for entry in hidden
            if entry.sha256 not in copied
            for digest in (entry.sha256, (entry.blake3 or b"").hex())
        }
        for folder, digest in snapshot.tree_hashes.items():
            if parts_touching(folder, self.parts):
                self._digests[digest.partition(":")[2].encode()] = folder

    def _forget(self, path: str, data: bytes) -> None:
        """Drop what the agent's own file has. To mention a test case, without declaring it, excuses nothing."""
        for name in self.names.found_in(path.encode() + b"\n" + data, spelled_as_name):
            if not _CASE_NAME.fullmatch(name) or name in spelled_as_name(path.encode()):
                del self.names.sources[name]
        for case in _DECLARED_CASE.findall(data) if self.names.sources else ():
            self.names.sources.pop(spelled_as_name(case), None)
        for line in self.lines.found_in(data, spelled_as_line):
            del self.lines.sources[line]

    def seen_by_the_agent(self) -> Iterator[tuple[str, str]]:
        """The leak check's errors about a withheld part, which hold even if that check was turned off."""
        if not (self._view and self._withheld_codes):
            return
        for each in check_leaks(self._view.task).findings:
            is_public = not part_holding(each.path, self.parts)
            if each.severity == "error" and each.code in self._withheld_codes and is_public:
                yield each.path, f"gives a withheld part away: {each.message[0].lower()}{each.message[1:-1]}"

    def leak_in(self, entry: Entry, unpacker: Unpacker) -> str | None:
        is_agents = bool(self._view) and not is_beyond_view(entry.path)
        for member, data in texts_in(entry, unpacker):
            if is_history(member, data):
                return HISTORY
            if original := self.files.get(hashlib.sha256(data).hexdigest()):
                return f"holds a copy of the withheld {original}"
            if self._view and data:
                held = self._in_agents_file if is_agents else self._in_other_file
                if what := next(held(entry.path, member, data), None):
                    return what
        return None

    def _matches(self, path: str, data: bytes) -> Iterator[LeakMatch]:
        return (each for each in self._search.matches(path, data) if part_holding(each.pattern.source, self.parts))

    def _named(self, data: bytes) -> Iterator[str]:
        if named := self.names.found_in(data, spelled_as_name):
            more = f" and {len(named) - 1:,} more" if len(named) > 1 else ""
            yield f"names withheld tests: {named[0].decode(errors='replace').strip()[:200]}{more}"

    def _in_agents_file(self, path: str, member: str, data: bytes) -> Iterator[str]:
        """A file that the image drops is public all the same."""
        assert self._view
        if not path.endswith("/instruction.md") and self._view.visible.get(path) != "error":
            identical = self._search.identical(len(data), hashlib.sha256(data).hexdigest())
            for match in (*identical, *self._matches(member or path, data)):
                if (
                    part_holding(match.pattern.source, self.parts)
                    and match.sure
                    and not self._is_repos_own_test(member or path, match)
                ):
                    yield f"holds {match.what}, which is withheld"
        if b"test" in data.lower():
            yield from self._named(data)

    def _is_repos_own_test(self, path: str, match: LeakMatch) -> bool:
        if match.pattern.kind != "test" or match.is_case:
            return False
        is_turned = self._search.cases.is_turned(match.pattern)
        return is_among_tests(path, match.pattern) if is_turned is None else not is_turned

    def _in_other_file(self, path: str, member: str, data: bytes) -> Iterator[str]:
        """A gate or run is simply withheld, so less is enough there than to refuse a file."""
        is_of_a_run = bool(part_holding(path, RUN_FOLDERS))
        for match in self._matches(member or path, data):
            if match.sure or match.is_exact or match.pattern.code is not LEAK_TESTS:
                yield f"holds {match.what}, which is withheld"
        yield from self._named(data)
        if is_of_a_run and basename(path) == "ctrf.json" and LEAK_TESTS.code in self._withheld_codes:
            yield "lists the withheld tests"
        quoted = [line for line in self.lines.found_in(data, spelled_as_line) if is_of_a_run or line in self._telling]
        if quoted and (is_of_a_run or sum(map(len, quoted)) >= QUOTE_BYTES):
            yield f"quotes {counted(len(quoted), 'line')} from the withheld {self.lines.sources[quoted[0]]}"
        for digest in _DIGEST.findall(data):
            if digest in self._digests:
                yield f"holds an unsalted digest of {self._digests[digest]}"


def _test_names(pattern: LeakPattern) -> list[bytes]:
    """Its cases and its file. A helper's name tells nothing, nor does a short one or Harbor's usual one."""
    if pattern.code is not LEAK_TESTS or pattern.kind not in ("test", "part"):
        return []
    names = {name for name in pattern.names if b"test" in name or len(name.split()) > 2}
    file = basename(pattern.change.patch.path if pattern.change else pattern.source).rpartition(".")[0]
    if re.search(r"test_|[._](?:test|spec)$", file) and file != "test_outputs":
        names.add(spelled_as_name(file.encode()))
    return sorted(name for name in names if len(name.strip()) >= _SHORTEST_NAME)
