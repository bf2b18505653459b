"""Find public files that reveal withheld ones. This needs both, so it runs when the vendor lints or signs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from posixpath import basename

from msgspec.structs import asdict

from bundlekit._audit.documents import Unpacker
from bundlekit._audit.leak_patterns import AgentView, LeakPattern, LeakPatterns, joined_words, plain, within, words
from bundlekit._audit.leak_search import LeakSearch
from bundlekit._bundle.searching import windows
from bundlekit._findings.content_codes import LEAK_TESTS, LEAK_UNSCANNED, LEAK_WITHHELD
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import FILE_KINDS, MANIFEST, Entry, link_targets
from bundlekit._integrity.parts import part_holding, parts_touching
from bundlekit._integrity.snapshot import Escape, LinkResolver, Snapshot
from bundlekit._task.manifest import TASK_FORMAT, Manifest, TaskManifest
from bundlekit._task.task import ENVIRONMENT, Task, is_beyond_view
from bundlekit._util.limits import MIB, Limits
from bundlekit._util.secrets import redacted
from bundlekit._util.units import counted

_WINDOW = 4 * MIB
# Shorter files, such as rewards, are equal by chance.
_DISTINCTIVE_BYTES = 16
_SHORTEST_NAME = 8
_SHORTEST_LINE = 16
_DIGEST = re.compile(rb"[0-9a-f]{64}")


def find_withheld_leaks(snapshot: Snapshot, manifest: Manifest, limits: Limits) -> list[Finding]:
    """At most one warning for each public file."""
    if not (parts := [folder for folder in manifest.withheld_folders() if folder not in snapshot.absent]):
        return []
    public = [entry for entry in snapshot.files() if not part_holding(entry.path, parts)]
    hidden = [entry for part in parts for entry in snapshot.files(part) if entry.size >= _DISTINCTIVE_BYTES]
    found = dict([*_copies(public, hidden), *_links(snapshot, parts)])
    unpacker = Unpacker(snapshot, limits)
    if manifest.format == TASK_FORMAT:
        with suppress(Refusal):
            # The search reads none of a task's own fields, so a fault in those must not switch it off.
            task = Task(snapshot, TaskManifest(**asdict(manifest)), limits)
            withheld = _WithheldSearch(task, parts, public, hidden)
            # The `leaks` check covers the environment, and allows for code that a repo rightly shares.
            rest = (each for each in public if each.path not in found and not within(each.path, ENVIRONMENT))
            found |= {entry.path: message for entry in rest if (message := withheld.leak_in(entry, unpacker))}
    return [
        *(LEAK_WITHHELD.at(redacted(path), redacted(message)) for path, message in sorted(found.items())),
        *(
            LEAK_UNSCANNED.at(path, f"Not searched for withheld text: {why}.")
            for path, why in unpacker.unscanned.items()
        ),
    ]


def copies_in_pack(own: Iterable[Entry], withheld: Iterable[tuple[str, list[Entry]]]) -> Iterator[Finding]:
    """The pack's `own` files that equal one that a task withholds. `withheld` is not read if none could."""
    paths: dict[str, list[str]] = {}
    for entry in own:
        if entry.kind in FILE_KINDS and entry.size >= _DISTINCTIVE_BYTES and entry.path != MANIFEST:
            paths.setdefault(entry.sha256, []).append(entry.path)
    for name, hidden in withheld if paths else ():
        for path in (path for entry in hidden for path in paths.pop(entry.sha256, ())):
            yield LEAK_WITHHELD.at(redacted(path), f"It is public, and identical to a file that {name} withholds.")


def _copies(public: list[Entry], hidden: list[Entry]) -> Iterator[tuple[str, str]]:
    originals = {entry.sha256: entry.path for entry in hidden}
    for entry in public:
        if original := originals.get(entry.sha256):
            yield entry.path, f"It is public, and identical to the withheld {original}."


def _links(snapshot: Snapshot, parts: Sequence[str]) -> Iterator[tuple[str, str]]:
    targets = link_targets(snapshot.entries)
    resolver = LinkResolver(targets)
    for link in targets:
        with suppress(Escape):
            if not part_holding(link, parts) and part_holding(target := resolver.resolve(link) or "", parts):
                yield link, f"It is a public link to the withheld {target}, so it shows that name."


class _WithheldSearch:
    """The text, the names of tests and the digests that the parts hold."""

    def __init__(self, task: Task, parts: list[str], public: list[Entry], hidden: list[Entry]) -> None:
        snapshot, patterns = task.snapshot, LeakPatterns(AgentView(task))
        patterns.found = [pattern for pattern in patterns.found if part_holding(pattern.source, parts)]
        self._search = LeakSearch(patterns)
        self._names = _test_names(patterns.found)
        code = (each for each in patterns.found if each.kind in ("part", "test"))
        self._lines = {line: each.source for each in code for text in each.texts for line in _lines(text)}
        self._forget_what_the_agent_sees(snapshot, public)
        copied = {entry.sha256 for entry in public}
        self._digests = {
            digest.encode(): entry.path
            for entry in hidden
            if entry.sha256 not in copied
            for digest in (entry.sha256, (entry.blake3 or b"").hex())
        }
        for folder, digest in snapshot.tree_hashes.items():
            if parts_touching(folder, parts):
                self._digests[digest.partition(":")[2].encode()] = folder

    def _forget_what_the_agent_sees(self, snapshot: Snapshot, public: list[Entry]) -> None:
        """A grader often runs the repo's own tests too, and an instruction gives the signatures."""
        for entry in public:
            if not is_beyond_view(entry.path) and entry.size <= _WINDOW and (self._names or self._lines):
                data = entry.path.encode() + b"\n" + snapshot.read(entry.path)
                for name in _named_in(data, self._names):
                    del self._names[name]
                for line in self._lines.keys() & _lines(data):
                    del self._lines[line]

    def leak_in(self, entry: Entry, unpacker: Unpacker) -> str | None:
        for member, chunks, _ in unpacker.documents(entry):
            for window in windows(chunks, _WINDOW, _WINDOW // 4):
                if message := next(self._held(member or entry.path, window.data), None):
                    return message
        return None

    def _held(self, path: str, data: bytes) -> Iterator[str]:
        for match in self._search.matches(path, data):
            if match.sure or match.is_exact or match.pattern.code is not LEAK_TESTS:
                yield f"It is public, and holds {match.what}, which is withheld."
        # Traces repeat a whole conversation in every row, and what follows needs each line only once.
        data = b"\n".join(dict.fromkeys(data.replace(b"\\n", b"\n").split(b"\n")))
        if named := _named_in(data, self._names):
            more = f" and {len(named) - 1:,} more" if len(named) > 1 else ""
            yield f"It is public, and names withheld tests: {named[0].decode(errors='replace').strip()[:200]}{more}."
        quoted = sorted(self._lines.keys() & _lines(data)) if self._lines else []
        if sum(map(len, quoted)) >= 2 * _SHORTEST_LINE:
            yield f"It is public, and quotes {counted(len(quoted), 'line')} from the withheld {self._lines[quoted[0]]}."
        for digest in _DIGEST.findall(data):
            if digest in self._digests:
                yield f"It is public, and holds an unsalted digest of {self._digests[digest]}."


def _test_names(patterns: list[LeakPattern]) -> dict[bytes, set[bytes]]:
    """The cases and the files of tests, each with its words. A helper's name, or a short one, tells nothing."""
    tests = [pattern for pattern in patterns if pattern.code is LEAK_TESTS and pattern.kind in ("test", "part")]
    names = {name for each in tests for name in each.names if b"test" in name or len(name.split()) > 2}
    files = (basename(each.change.patch.path if each.change else each.source).rpartition(".")[0] for each in tests)
    names |= {joined_words(words(name.encode())) for name in files if re.search(r"test_|[._](?:test|spec)$", name)}
    return {name: set(name.split()) for name in sorted(names) if len(name.strip()) >= _SHORTEST_NAME}


def _lines(data: bytes) -> set[bytes]:
    """Without layout, or the marks of a diff or a traceback."""
    lines = plain(data).translate(None, b" \t\r\"'").split(b"\n")
    return {bare for line in lines if len(bare := line.lstrip(b"+->")) >= _SHORTEST_LINE}


def _named_in(data: bytes, names: dict[bytes, set[bytes]]) -> list[bytes]:
    if not names:
        return []
    vocabulary = set(all_words := words(data))
    likely = [name for name, own in names.items() if own <= vocabulary]
    text = joined_words(all_words) if likely else b""
    return [name for name in likely if len(names[name]) == 1 or name in text]
