import pytest

from bundlekit._findings.errors import Refusal
from bundlekit._task.globs import excluder, matcher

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
