import re
from fnmatch import fnmatchcase

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pathspec import GitIgnoreSpec, PathSpec

from bundlekit._findings.errors import Refusal
from bundlekit._task import globs
from bundlekit._task.globs import docker_excluder, excluder, matcher, matches_file, matches_name, spec_of
from tests.support.children import capped, in_child

FILES = ["1.txt", "[x]", "a/b/c", "a/k", "b/a/c", "x "]


@pytest.mark.parametrize(
    ("patterns", "left_out"),
    [
        (["a/*", "!a"], ["a/b/c", "a/k"]),
        (["a/b/", "!a/"], ["a/b/c"]),
        (["a", "!/a"], ["b/a/c"]),
        (["b", "!**/b/**"], ["a/b/c", "b/a/c"]),
        (["*", "!*/", "!c"], ["1.txt", "[x]", "a/k", "x "]),
        (["a/**/"], ["a/b/c"]),
        (["a/**", "!a/*"], ["a/b/c"]),
        (["[[:digit:]].txt", "# a", "", "a[!x]k"], ["1.txt"]),
        (["\\[x]", "x\\  ", "k  "], ["[x]", "a/k", "x "]),
    ],
)
def test_what_git_leaves_out(patterns, left_out):
    assert list(filter(excluder(patterns), FILES)) == left_out


@pytest.mark.parametrize("pattern", ["a\\", "!", "[z-a]", "[x", "[[:colour:]]"])
def test_invalid_patterns(pattern):
    with pytest.raises(Refusal, match="invalid"):
        excluder([pattern])


def test_a_range_that_runs_backwards_is_refused_in_other_globs_too():
    with pytest.raises(Refusal, match="invalid"):
        matcher(["[z-a]"], "third_party")


def test_bringing_a_folder_back_does_not_ship_what_is_excluded_in_it(bundle):
    bundle.write("notes/private", "a").write("notes/public", "b")
    bundle.declare(exclude=["notes/*", "!notes/public", "!notes"]).sealed()
    listing = (bundle.path / "PROVENANCE.files").read_text()
    assert "notes/public" in listing
    assert "notes/private" not in listing


def _joined(parts, separator, most):
    return st.lists(parts, min_size=1, max_size=most).map(separator.join)


GLOBS = _joined(st.just("**") | _joined(st.sampled_from(["*", "*", "a", "b", "?", "[ab]"]), "", 7), "/", 5)
PATHS = st.lists(_joined(_joined(st.sampled_from("ab"), "", 5), "/", 6), min_size=10, max_size=10)
READERS = {
    "exclude": lambda pattern: excluder([pattern]),
    "gitattributes": lambda pattern: lambda path: matches_file(pattern, path),
    "dockerignore": lambda pattern: docker_excluder([pattern]),
    "harborignore": lambda pattern: matcher([pattern], "harborignore"),
    "gitignore": lambda pattern: spec_of(PathSpec, [pattern]).match_file,
}


@settings(max_examples=150)
@given(GLOBS, PATHS)
def test_first_fits_match_what_backtracking_does(pattern, paths):
    def matches():
        return [list(filter(READERS[name](pattern), paths)) for name in ("exclude", "gitattributes", "dockerignore")]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(globs, "_compiled", re.compile)
        expected = matches()
    assert matches() == expected


@settings(max_examples=150)
@given(GLOBS, PATHS)
@example("*[!0-9]*.log", ["logs/1.log", "1.log"])
@example("*[!_]*test*.py", ["src/test_a.py", "test_a.py"])
def test_specs_match_what_pathspec_does(pattern, paths):
    for kind in (PathSpec, GitIgnoreSpec):
        for patterns in ([pattern], ["a", f"!{pattern}"], [f"{pattern}/", "!b"]):
            stock = kind.from_lines("gitignore", patterns, backend="simple")
            assert list(spec_of(kind, patterns).match_files(paths)) == list(stock.match_files(paths))


@settings(max_examples=300)
@given(st.text("[]!a*", max_size=7))
@example("[][")
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_names_match_as_in_fnmatch(pattern):
    for name in (pattern, "[", "a", "[]", "[][", "[!]a"):
        assert matches_name(name, pattern) == fnmatchcase(name, pattern)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(("pattern", "start"), [("*a" * 30 + "*b", "a" * 250), ("**/a/" * 20 + "b", "a/" * 60)])
def test_many_wildcards_cannot_hold_a_command_up(reader, pattern, start):
    def matches():
        return list(map(READERS[reader](pattern), [f"{start}c", f"{start}b"]))

    assert in_child(matches, capped(seconds=5)) == [False, True]
