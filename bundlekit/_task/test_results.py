"""ctrf.json and junit.xml: the outcome of each test of a run."""

import codecs
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import IO, Literal
from xml.parsers import expat

from bundlekit._integrity.envelope import parse_strictly
from bundlekit._util.limits import Limits

CTRF = "ctrf.json"
JUNIT = "junit.xml"

Status = Literal["passed", "skipped", "failed"]

_BEST_FIRST: tuple[Status, ...] = ("passed", "skipped", "failed")
_CTRF_STATUS: dict[str, Status] = {
    "passed": "passed",
    "failed": "failed",
    "skipped": "skipped",
    "pending": "skipped",
    "other": "skipped",
}
_JUNIT_CHILD: dict[str, Status] = {"failure": "failed", "error": "failed", "skipped": "skipped"}
# CTest gives an outcome in `status`, and GoogleTest in `result`, at times with no child element.
_JUNIT_WORDS: dict[str, Status] = {
    **dict.fromkeys(("fail", "failed", "failure", "error"), "failed"),
    **dict.fromkeys(("notrun", "disabled", "skipped", "suppressed"), "skipped"),
}
# Node 20 and others write colour codes, and whatever else a test printed, though XML allows no control character.
_CONTROL = re.compile(rb"(?:\x1b|&#27;|&#x1[bB];)(?:\[[0-9;]{0,64}[A-Za-z])?|[\x01-\x08\x0b\x0c\x0e-\x1f]")
_MAX_XML_DEPTH = 64
_MAX_SCOPE = 300


@dataclass(frozen=True)
class RunResults:
    """Tests that share a name are each in `totals`, and have the worst of their outcomes in `by_name`."""

    by_name: dict[str, Status]
    totals: Counter[Status]
    maybe_not_run: int = 0
    """How many of the passes may be tests that never ran: jest-junit writes a `test.todo` as a pass in no time."""


def parse_ctrf(data: bytes, limits: Limits, path: str) -> RunResults:
    """Raises ValueError, with a reason for people, or a Refusal for a limit."""
    match parse_strictly(data, limits, path):
        case {"results": {"tests": list(tests)}}:
            return _tallied(_ctrf_test(test, position) for position, test in enumerate(tests, 1))
    raise ValueError("It has no list at `results.tests`, as a CTRF report must")


def parse_junit(stream: IO[bytes]) -> RunResults:
    """Raises ValueError, with a reason for people."""
    reader = _JunitReader()
    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = _refuse_doctype
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    data = stream.read()
    if not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and b"\0" not in data[:4]:
        data = _CONTROL.sub(b"", data).replace(b"\0", b"")
    try:
        # In one piece: fed a little at a time, older versions of expat take quadratic time over a long tag.
        parser.Parse(data, True)
    except (expat.ExpatError, LookupError) as error:
        raise ValueError(f"It is not well-formed XML: {error}") from None
    instant = sum(reader.tests[index][1] == "passed" for index in reader.instant)
    return replace(_tallied(reader.tests), maybe_not_run=instant)


def _ctrf_test(test: object, position: int) -> tuple[str, Status]:
    match test:
        case {"name": str(name), "status": str(status), **rest} if status.lower() in _CTRF_STATUS:
            suite = rest.get("suite")
            scope = " > ".join(map(str, suite)) if isinstance(suite, list) else suite
            return _full_name(scope if isinstance(scope, str) else "", name), _CTRF_STATUS[status.lower()]
    raise ValueError(f"Test {position} needs a `name`, and a `status` out of {', '.join(_CTRF_STATUS)}")


def _refuse_doctype(*_: object) -> None:
    raise ValueError("It has a DOCTYPE, which a test report never needs and whose entities can expand without bound")


class _JunitReader:
    def __init__(self) -> None:
        self.tests: list[tuple[str, Status]] = []
        self.instant: list[int] = []
        self._open: list[tuple[str, str]] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open and tag not in ("testsuites", "testsuite"):
            raise ValueError(f"Its root is <{tag[:40]}>, where a JUnit report has <testsuites> or <testsuite>")
        if len(self._open) >= _MAX_XML_DEPTH:
            raise ValueError(f"Its elements are nested more than {_MAX_XML_DEPTH} deep")
        parent, parent_name = self._open[-1] if self._open else ("", "")
        if tag == "testcase":
            name = _full_name(attributes.get("classname") or parent_name, attributes.get("name", ""))
            stated = (_JUNIT_WORDS.get(attributes.get(key, "").lower(), "passed") for key in ("status", "result"))
            if re.fullmatch(r"0(\.0*)?", attributes.get("time", "")):
                self.instant.append(len(self.tests))
            self.tests.append((name, _worse(*stated)))
        elif parent == "testcase" and tag in _JUNIT_CHILD:
            name, status = self.tests[-1]
            self.tests[-1] = name, _worse(status, _JUNIT_CHILD[tag])
        self._open.append((tag, attributes.get("name", "")))

    def end(self, _: str) -> None:
        self._open.pop()


def _full_name(scope: str, name: str) -> str:
    # A suite's name is repeated for each of its tests, so a long one would multiply the memory needed.
    return f"{scope[-_MAX_SCOPE:]}::{name}" if scope else name


def _worse(one: Status, other: Status) -> Status:
    return max(one, other, key=_BEST_FIRST.index)


def _tallied(tests: Iterable[tuple[str, Status]]) -> RunResults:
    results = RunResults({}, Counter())
    for name, status in tests:
        results.by_name[name] = _worse(status, results.by_name.get(name, "passed"))
        results.totals[status] += 1
    return results
