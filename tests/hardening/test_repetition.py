"""Text that repeats one thing, as minified code and hostile files do, takes no more than its share of time."""

import pytest

from bundlekit._audit import image, leak_cases, withheld_leaks
from bundlekit._corpus import remote_http
from bundlekit._gates import cheats, container_runner
from bundlekit._task import sources
from bundlekit._util import secrets
from tests.support.children import capped, in_child

SIZE = 400_000
"""Quadratic work on this much would go past the cap on CPU time."""
DOCKERFILE = "env/environment/Dockerfile"


@pytest.mark.parametrize(
    ("name", "line", "piece"),
    [
        ("env/instruction.md", "%s", "\\"),
        ("env/tests/test_more.py", "%s", "\\"),
        (DOCKERFILE, "RUN tar %s!", "c"),
        (DOCKERFILE, "COPY %.60000s /srv", "["),
        (DOCKERFILE, "RUN echo a >/d/%s\nFROM scratch\nCOPY --from=0 --exclude=*a*b /d /x", "a"),
        ("env/task.toml", "[zz]\nx%s=1", ".a"),
    ],
)
def test_lint(task, name, line, piece):
    before = task.read(name) if (task / name).exists() else b""
    task.write(name, before + (line % (piece * SIZE)).encode() + b"\n")
    assert in_child(lambda: task.lint().verdict, capped(seconds=10)) in ("pass", "fail")


@pytest.mark.parametrize(
    ("start", "first", "middle", "second"),
    [
        ("COPY ", "--exclude=a{} ", "", "* "),
        ("RUN ", "echo a >/d/f{};", "find /d ", "-name x{} -o "),
        ("RUN ", "a{}=b;", "", "sh -c x;"),
    ],
)
def test_a_build_of_many_things_times_many_is_not_followed(task, start, first, middle, second):
    firsts, seconds = ("".join(map(each.format, range(8000))) for each in (first, second))
    task.write(DOCKERFILE, f"FROM scratch\n{start}{firsts}{middle}{seconds}/x\n")
    assert "leak.unscanned" in in_child(lambda: task.lint().warnings, capped(seconds=60))


@pytest.mark.parametrize(
    ("search", "start", "piece"),
    [
        (image._JUDGES.search, b"", b"a==b;"),
        (image._JUDGES.search, b"", b"check();"),
        (image._HISTORY_COMMAND.search, "", "git add;"),
        (leak_cases._TITLE.search, b"", b" "),
        (leak_cases._DEFINED.search, b"", b"fn ("),
        (leak_cases._ADDED_NAME.search, b"static ", b"a"),
        (withheld_leaks._DECLARED_CASE.search, b"", b"fn ("),
        (withheld_leaks._CASE_NAME.fullmatch, b" test", b"_word"),
        (cheats._TEST_NAME.search, b"", b"."),
        (cheats._TEST_NAME.search, b"", b"a::"),
        (container_runner._ONLY_NO_NETWORK.fullmatch, "", " "),
        (remote_http._HREF.search, "", "<a "),
        (lambda text: sources.unstated_names({}, [text], []), b"", b"\n"),
        (lambda text: sources.unstated_names({}, [text], []), b"", b"func ("),
        (lambda text: secrets._unescaped(text) != text, b"", b"\\"),
    ],
    ids=lambda each: ascii(each[:12]) if isinstance(each, str | bytes) else "",
)
def test_search(search, start, piece):
    text = start + piece * (SIZE // len(piece)) + (b"!" if isinstance(piece, bytes) else "!")
    assert in_child(lambda: not search(text), capped(seconds=10)) is True


def test_a_link_is_found_past_a_bracket_in_another_attribute():
    page = '<a title="a<b" href="a.jsonl">a</a> <a title="<a b" href="b.jsonl">b</a>'
    assert remote_http._HREF.findall(page) == [("a.jsonl", ""), ("b.jsonl", "")]
