"""Judge hidden tests case by case: a leak is a case that the solution turns from failing to passing.

The gates' test reports tell which those are. Without them, it is the cases that use something the solution adds.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from posixpath import basename, splitext

from bundlekit._audit.leak_patterns import COMMON_FROM, PROSE, TEST_PATH, LeakPattern, LeakPatterns
from bundlekit._audit.leak_text import code_runs, joined_words, plain, words
from bundlekit._audit.rewards import read_results
from bundlekit._findings.content_codes import LEAK_SOLUTION, LEAK_TESTS
from bundlekit._task.sources import CASE
from bundlekit._task.test_results import CTRF, JUNIT, RunResults, Status
from bundlekit._util.workers import cached_property

_ALIKE = 0.8
_MOST_TOKENS = 0.7
_FEWEST_TOKENS = 5
_TOKEN = re.compile(rb"\w+|[-+*/<>=!%]+")
_WORD = re.compile(rb"\w+")
_TITLE = re.compile(rb"(?:def|func|function|fn|void) (\w+)|[( ]\s{0,200}+([\"'`])(.+?)\2")
_DOCSTRING = re.compile(rb'^[ \t]*+r?""".*?"""', re.MULTILINE | re.DOTALL)
_ASSERT_MESSAGE = re.compile(rb"^([ \t]*+assert .*), f?\"[^\"\n]*\"$", re.MULTILINE)
_BOUND = re.compile(
    rb"^[ \t]*+(?:(?:const|let|var) )?(\w++(?:, \w++)*+) :?= |\b(?:def|function|func|fn|class|for|as) (\w++)",
    re.MULTILINE,
)
_DEFINED = re.compile(rb"\b(?:def|function|func|fn|fun|class) (?:\([^)\n]{0,200}+\) )?(\w++)")
_ADDED_NAME = re.compile(
    rb"\b(?:def|function|func|fn|fun) (?:\([^)\n]{0,200}+\) )?(\w++\([^)]{0,400})"  # a function and its parameters
    rb"|(?:\b(?:class|interface|struct|enum|trait|type)|^(?:export )?const) (\w++)"
    rb"|^(\w++) = |^[ \t]*+(\w++)\??: \w"  # a constant, or a field
    rb"|^[ \t]*+(?:(?:public|static|async) [\w<>\[\] ]{0,200}?)?(\w++)\([^()\n]*\) \{"  # a method
    rb"|\w\.(\w++)(?!\()|[\"'](?:--)?(\w++)[\"']",  # an attribute, a key or an option
    re.MULTILINE,
)
# Any test may use these, whether or not the repo's code does.
_ORDINARY = frozenset(
    _WORD.findall(
        b"self cls this None null nil True true False false int str bool float list dict set tuple bytes len range "
        b"string number boolean object function undefined length error Error args kwargs path name type value data "
        b"key text result exports main __main__ __init__ stdout stderr returncode for while catch switch"
    )
)


@dataclass(eq=False)
class _Block:
    """A test case, or a definition between cases. Its lines are tokens, without the names that its file binds."""

    title: str
    lines: list[tuple[int, bytes]]
    """Each with its indentation."""
    mentions: set[bytes]

    @cached_property
    def text(self) -> bytes:
        return b"".join(line for _, line in self.lines)

    @cached_property
    def pairs(self) -> set[tuple[bytes, bytes]]:
        return set(pairwise(self.text.split()))

    def holds(self, other: "_Block") -> bool:
        """Whether it is `other`, apart from names, layout and added statements."""
        position, outermost = 0, min((indent for indent, _ in self.lines), default=0)
        for indent, line in self.lines:
            if other.text.startswith(line, position):
                position += len(line)
            elif indent > outermost:
                return False
        return position == len(other.text)


class _TestFile:
    def __init__(self, data: bytes) -> None:
        code = _ASSERT_MESSAGE.sub(rb"\1", _DOCSTRING.sub(b"", b"".join(code_runs(plain(data.replace(b"\r", b""))))))
        self.cases: list[_Block] = []
        self.helpers: dict[bytes, _Block] = {}
        self.shared: set[bytes] = set()
        """The text of each block that is no case."""
        blocks = list(_blocks(code))
        outer = _bound_names(b"\n".join(lines[start] for lines, start, is_case in blocks if not is_case))
        for lines, start, is_case in blocks:
            title = _TITLE.search(b" ".join(lines[start : start + 2])) if is_case else None
            name = (title[1] or title[3]) if title else b""
            if is_case:
                # What is left of the first line is a body on that line.
                lines[start] = b"" if lines[start].endswith((b":", b"{")) else lines[start].replace(name, b"", 1)
            text = b"\n".join(lines)
            local = _bound_names(text)
            tokens = [(_indent(line), [t for t in _TOKEN.findall(line) if t not in local]) for line in lines]
            kept = [(indent, b"".join(t + b" " for t in line if t not in outer)) for indent, line in tokens]
            mentions = {token for _, line in tokens for token in line}
            block = _Block(name.decode(errors="replace"), [line for line in kept if line[1]], mentions)
            if is_case:
                self.cases.append(block)
            else:
                self.helpers |= dict.fromkeys(_bound_names(lines[start]), block)
                self.shared.add(block.text)

    def helpers_of(self, case: _Block) -> dict[bytes, _Block]:
        found: dict[bytes, _Block] = {}
        pending = [case]
        while pending:
            new = {name: self.helpers[name] for name in pending.pop().mentions if name in self.helpers}
            pending += [block for name, block in new.items() if name not in found]
            found |= new
        return found

    def vocabulary(self, case: _Block) -> set[bytes]:
        return {token for block in (case, *self.helpers_of(case).values()) for token in block.text.split()}


def _blocks(code: bytes) -> Iterator[tuple[list[bytes], int, bool]]:
    """Split by indentation. Each block comes with the index of its first line after any decorators."""
    lines: list[bytes] = []
    start, depth, is_case = -1, 0, False
    for line in filter(None, map(bytes.rstrip, code.split(b"\n"))):
        indent, opens_case = _indent(line), bool(CASE.match(line))
        mark = line[indent : indent + 1]
        is_next = indent <= depth and mark not in b")]}{"
        if start >= 0 and (is_next or (not is_case and (opens_case or mark == b"@"))):
            yield lines, start, is_case
            lines, start, is_case = [], -1, False
        if not lines:
            depth = indent
        if start < 0:
            is_case = is_case or opens_case
            if indent <= depth and mark not in b"@#[)]}":
                start = len(lines)
        lines.append(line)
    if start >= 0:
        yield lines, start, is_case


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def _bound_names(code: bytes) -> set[bytes]:
    return {name for assigned, declared in _BOUND.findall(code) for name in (assigned or declared).split(b", ")}


class HiddenCases:
    """The cases of the hidden tests. Each part is worked out only once a document calls for it."""

    def __init__(self, patterns: LeakPatterns) -> None:
        self._patterns = patterns
        self._tests = [each for each in patterns.found if each.code is LEAK_TESTS and each.kind in ("test", "part")]
        self._turned: dict[LeakPattern, bool | None] = {}

    def held_by(self, data: bytes) -> Iterator[tuple[LeakPattern, str | None]]:
        """The hidden files that `data` gives away: with a case that the solution makes pass, or None for all cases."""
        if not (self._tests and CASE.search(data) and self._may_hold_a_case(data)):
            return
        document = _TestFile(data)
        named: dict[LeakPattern, str] = {}
        copied: dict[LeakPattern, set[_Block]] = {}
        for copy in document.cases:
            likely = dict.fromkeys(each for pair in sorted(copy.pairs) for each in self._index.get(pair, ()))
            for pattern, case in likely:
                if copy.holds(case):
                    copied.setdefault(pattern, set()).add(case)
                if pattern not in named and self._gives_away(document, copy, pattern, case):
                    named[pattern] = case.title
        yield from named.items()
        for pattern, cases in copied.items():
            file = self._files[pattern]
            is_whole = pattern.kind == "test" and len(cases) == len(file.cases) and file.shared <= document.shared
            if is_whole and pattern not in named:
                yield pattern, None

    def _may_hold_a_case(self, data: bytes) -> bool:
        """Whether it has the tokens of most of some case. Splitting it into cases takes ten times as long."""
        tokens = set(_TOKEN.findall(plain(data)))
        likely = {case for token in tokens for case in self._by_token.get(token, ())}
        return any(sum(map(tokens.issuperset, case.pairs)) >= _MOST_TOKENS * len(case.pairs) for case in likely)

    def touches_the_change(self, pattern: LeakPattern) -> bool:
        """Whether the test names a file or a function that the solution changes, or that cannot be told."""
        return not self._changed or not self._changed.isdisjoint(_WORD.findall(pattern.texts[0]))

    def is_turned(self, pattern: LeakPattern) -> bool | None:
        """Whether the solution makes some case of the file pass. None if nothing shows either."""
        if pattern not in self._turned:
            file = self._files[pattern]
            answers = {self._is_case_turned(pattern, file, case) for case in file.cases}
            if True not in answers and self._passes_already(pattern):
                answers = {False}
            if answers != {False} and self._new_among(set(b"".join(file.shared).split())):
                answers.add(True)
            self._turned[pattern] = any(answers) or (False if answers == {False} else None)
        return self._turned[pattern]

    def _passes_already(self, pattern: LeakPattern) -> bool:
        """By the file's name in the reports, for cases whose titles are made as they run."""
        nop, oracle = self._results
        own = [name for name in oracle if basename(pattern.source) in re.split(r"[/: ]", name[:1000])]
        return bool(own) and all(nop.get(name) == "passed" for name in own)

    def _is_case_turned(self, pattern: LeakPattern, file: _TestFile, case: _Block) -> bool | None:
        reported = self._reported(pattern, case)
        if reported is None and self._new_among(file.vocabulary(case)):
            return True
        return reported

    def _gives_away(self, document: _TestFile, copy: _Block, pattern: LeakPattern, case: _Block) -> bool:
        if len(case.pairs & copy.pairs) < _ALIKE * len(case.pairs):
            return False
        file, reported = self._files[pattern], self._reported(pattern, case)
        if reported is False:
            return False
        # An earlier version of a case is much like it too, but cannot use what the solution adds.
        if (new := self._new_among(file.vocabulary(case))) and new <= document.vocabulary(copy):
            return True
        if not reported or not copy.holds(case) or b"napshot" in case.text:
            return False
        # The case may be an old one that fails only through a changed helper, or a new import in its file.
        if any(not document.helpers.get(name, own).holds(own) for name, own in file.helpers_of(case).items()):
            return False
        return file.shared <= document.shared or any(self._reported(pattern, each) is False for each in file.cases)

    def _new_among(self, tokens: set[bytes]) -> set[bytes]:
        return tokens & self._new_names if not tokens.isdisjoint(self._added_names) else set()

    def _reported(self, pattern: LeakPattern, case: _Block) -> bool | None:
        """Whether the gates' reports show the case failing without the solution and passing with it."""
        title, stem = joined_words(words(case.title.encode())), _stem(pattern)
        before, after = (gate.get((stem, title)) or gate.get((b"", title)) for gate in self._outcomes)
        if before == {"passed"}:
            return False
        return True if before and "passed" not in before and after == {"passed"} else None

    @cached_property
    def _results(self) -> list[dict[str, Status]]:
        """For nop and oracle: each test's outcome."""
        task = self._patterns.view.task
        gates: dict[str, dict[str, Status]] = {"nop": {}, "oracle": {}}
        for folder, kind in task.gate_folders().items():
            for results in (read_results(task, f"{folder}/{name}") for name in (CTRF, JUNIT) if kind in gates):
                gates[kind] |= results.by_name if isinstance(results, RunResults) else {}
        return list(gates.values())

    @cached_property
    def _outcomes(self) -> list[dict[tuple[bytes, bytes], set[Status]]]:
        """The same by the file, if the report names it, and each ending of the test's name."""
        stems, gates = set(map(_stem, self._tests)), [dict[tuple[bytes, bytes], set[Status]]() for _ in self._results]
        for gate, results in zip(gates, self._results, strict=True):
            for name, status in results.items():
                said = words(re.sub(r"(?<=\w)\[.*\]$", "", name[:1000]).encode(errors="replace"))
                for stem in (b"", *stems.intersection(said)):
                    for start in range(len(said))[-30:]:
                        gate.setdefault((stem, joined_words(said[start:])), set()).add(status)
        return gates

    @cached_property
    def _files(self) -> dict[LeakPattern, _TestFile]:
        return {pattern: _TestFile(b"\n".join(pattern.texts)) for pattern in self._tests}

    @cached_property
    def _index(self) -> dict[tuple[bytes, bytes], list[tuple[LeakPattern, _Block]]]:
        """Each case under its rarest pairs of tokens: enough of them that a light edit leaves one."""
        cases = [(pattern, case) for pattern, file in self._files.items() for case in file.cases]
        counts = Counter(pair for _, case in cases for pair in case.pairs)
        index: dict[tuple[bytes, bytes], list[tuple[LeakPattern, _Block]]] = {}
        for pattern, case in cases:
            if len(case.text.split()) >= _FEWEST_TOKENS:
                rarest = sorted(case.pairs, key=lambda pair: (counts[pair], pair))
                for pair in rarest[: int((1 - _ALIKE) * len(rarest)) + 2]:
                    if len(holders := index.setdefault(pair, [])) < COMMON_FROM:
                        holders.append((pattern, case))
        return index

    @cached_property
    def _by_token(self) -> dict[bytes, list[_Block]]:
        """The cases of `_index`, under the rarer token of each pair."""
        counts = Counter(token for pair in self._index for token in pair)
        cases: dict[bytes, list[_Block]] = {}
        for pair, holders in self._index.items():
            cases.setdefault(min(pair, key=counts.__getitem__), []).extend(case for _, case in holders)
        return cases

    @cached_property
    def _changed(self) -> set[bytes]:
        names: set[bytes] = set()
        for change in (c for code, each in self._patterns.patches.values() if code is LEAK_SOLUTION for c in each):
            names.add(splitext(basename(change.patch.path))[0].encode(errors="replace"))
            names.update(_DEFINED.findall(change.old))
        return names - _ORDINARY

    @cached_property
    def _added_names(self) -> set[bytes]:
        patterns, names = self._patterns, set[bytes]()
        added = [
            (each.change.patch.path, each.texts)
            for each in patterns.found
            if each.code is LEAK_SOLUTION and each.change
        ]
        own = (file for file in patterns.files if file.code is LEAK_SOLUTION and file.source not in patterns.patches)
        for path, texts in [*added, *((file.target, [file.text]) for file in own if not file.heredocs)]:
            code = b"\n".join(run for text in texts for run in code_runs(_DOCSTRING.sub(b"", text)))
            if not PROSE.search(path) and not CASE.search(code):
                names.update(_WORD.findall(b" ".join(map(b"".join, _ADDED_NAME.findall(code)))))
        return {name for name in names - _ORDINARY if len(name) > 2 and not name[:1].isdigit()}

    @cached_property
    def _new_names(self) -> set[bytes]:
        """What the solution's code names, and the code that the agent starts with does not."""
        names = set(self._added_names)
        for path, entry in self._patterns.start.items():
            if not PROSE.search(path):
                text = self._patterns.read(entry)
                known = names.intersection(_WORD.findall(text))
                if known and not (CASE.search(text) or (TEST_PATH.search(path) and b"assert" in text)):
                    names -= known
        return names


def _stem(pattern: LeakPattern) -> bytes:
    path = pattern.change.patch.path if pattern.change else pattern.source
    return b"".join(words(splitext(basename(path))[0].encode(errors="replace"))[:1])
