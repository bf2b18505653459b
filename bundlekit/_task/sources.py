"""Tell source files from tests, find the names that code declares, and know bundlekit's own grader."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

STOCK_GRADER = Path(__file__).parents[1] / "_cli/data/example/env/tests/grade.py"
"""The example's grader is the one that `init --from-repo` writes."""
STOCK_DIGESTS = frozenset(
    {
        "d28a9805aeb1f8c0e5c63ab9811f5229d799a22dc394cec80c552e59ed2a91d6",
        "c3f775e2a5320fc0303b2089d30637f2776d70319f9290da1ff7f9feb70d3005",
    }
)
"""Of each grader and `test.sh` that bundlekit has written. Stored sketches depend on them, so none may be removed."""
CHEATS = Path(__file__).parents[1] / "_gates/data/cheats"
GRADER_SETTINGS = "env/tests/grader.json"
RUNNERS = {
    "pytest": rb"\bpytest\b",
    "unittest": rb"\bunittest\b",
    "vitest": rb"\bvitest\b",
    "jest": rb"\bjest\b",
    "node": rb"\bnode\b[^\n]*--test\b|node:test",
    "go": rb"\bgo test\b",
    "cargo": rb"\bcargo (?:test|nextest)\b",
}
CASE = re.compile(
    rb"^[ \t]*+(?:(?:async )?def test|(?:it|test|specify|Scenario)(?:\.\w+)*(?:\(|:| [\"'])|@[Tt]est\b|func Test"
    rb"|#\[(?:\w+::)?test|\[(?:Fact|Test)|TEST(?:_\w+)?\(|(?:public )?(?:function|func) test\w)",
    re.MULTILINE,
)

_SOURCE = re.compile(r"(?<!\.d)\.(?:py|[cm]?[jt]s|[jt]sx|go|rs|rb|sh|bash)$")
_TEST_PATH = re.compile(r"(?:^|/)(?:tests?|__tests__|specs?)/|(?:^|/)test[_.][^/]*$|[._](?:test|spec)\.\w+$")
_WORD = re.compile(rb"[A-Za-z_]\w*")
_DECLARED = re.compile(
    rb"\b(?:def|class|function\*?|func(?: \([^)\n]{0,200}+\))?|fn|struct|enum|trait|interface) +(\w+)(\([^)]{0,400})?"
    rb"|^(?:(?:export|pub) )?(?:const|let|var|static|type) +(\w+)|^([A-Za-z]\w*)(?:: [^=\n]+)? = ",
    re.MULTILINE,
)


def is_source(path: str, content: bytes) -> bool:
    return bool(_SOURCE.search(path) or re.match(rb"#!.*\b(?:ba)?sh\b", content))


def is_test(path: str, content: bytes) -> bool:
    return bool(_TEST_PATH.search(path) and (CASE.search(content) or path.endswith(".sh")))


def unstated_names(solved: Mapping[str, bytes], tests: Iterable[bytes], known: Iterable[bytes]) -> list[str]:
    """The names that the `solved` files declare and the `tests` use, and that no `known` text has."""
    used, own, keywords = set[bytes](), set[bytes](), set[bytes]()
    for text in tests:
        code = re.sub(rb"(?m)(?:^|\s)(?:#|//) .*", b"", text)
        used.update(_WORD.findall(code))
        keywords.update(re.findall(rb"[(,]\s*(\w+)=(?!=)", code))
        own.update(name for found in _DECLARED.findall(code) for name in (found[0], *found[2:]))
        own.update(re.findall(rb"(?m)^[ \t]*+(?:(?:const|let|var) )?(\w+) :?= ", code))
    names = set[bytes]()
    for path, content in solved.items():
        if is_source(path, content) and not is_test(path, content):
            names.add(Path(path).stem.encode(errors="replace"))
            for function, parameters, *others in _DECLARED.findall(content):
                names.update([function, *others], keywords.intersection(_WORD.findall(parameters)))
    names = {name for name in (names & used) - own if len(name) > 2 and not name.startswith(b"__")}
    for text in known:
        names = {name for name in names if name not in text or not re.search(rb"\b%s\b" % name, text)}
    return sorted(name.decode() for name in names)
