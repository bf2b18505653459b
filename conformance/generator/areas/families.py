"""Duplicates, families and splits among the tasks of a pack."""

from collections.abc import Iterator
from typing import Any

from conformance.generator import Case, Tree, case, has, lacks
from conformance.generator.auditing import check
from conformance.generator.prose import prose, with_fingerprints
from conformance.generator.sample_sources import STOCK, diff
from conformance.generator.sample_task import PATCH, REPO
from conformance.generator.sealing import PACK_FORMAT, manifest

PROFILES = "envelope content task pack families"
DUPLICATE, LEAK = "pack.task-duplicate", "pack.split-leak"
ASK, FIX, SOURCE = prose("ask"), prose("fix"), prose("source", 100)
ONE_LINE = "--- a/flag\n+++ b/flag\n@@ -1 +1 @@\n-off\n+on\n"


def _task(name: str, *, ask: str = "", fix: str | None = "", repo: str = "", patch: str = "", **fields: Any) -> Tree:
    """Whatever is not given is the task's own. With None for `fix` it has no solution."""
    files = {
        "manifest.json": manifest(name, "predev-task/1", **fields),
        "env/task.toml": "",
        "env/instruction.md": ask or prose(f"ask {name}", 30),
        "env/environment/Dockerfile": "FROM scratch\n",
        f"{REPO}/flag": "off\n",
        f"{REPO}/source": repo or prose(f"source {name}", 40),
        "env/tests/test.sh": "exit 0\n",
    }
    if fix is not None:
        files[PATCH] = patch or diff("new", None, fix or prose(f"fix {name}", 30))
    return Tree(files).under(f"tasks/{name}")  # type: ignore[arg-type]


def _pack(tasks: list[Tree], **fields: Any) -> Tree:
    entries = {path: entry for task in tasks for path, entry in task.items()}
    return Tree({"manifest.json": manifest("pack", PACK_FORMAT, **fields), **entries})


def _judged(name: str, rules: str, about: str, pack: Tree, code: str = "", blamed: str = "", **more: Any) -> Case:
    names = sorted({path.split("/")[1] for path in pack if path.startswith("tasks/")})
    report = {"tasks": [{"name": each, "verdict": "fail" if each in blamed else "pass"} for each in names]}
    return case(name, rules, about, "lint pack", {"pack": pack}, code, report=report | more.pop("report", {}), **more)


def _pair(name: str, rules: str, about: str, same: bool, both: dict[str, Any], **second: Any) -> Case:
    pack = _pack([_task("a", **both), _task("b", **both | second)])
    return _judged(name, rules, about, pack, DUPLICATE * same, "b" * same)


def duplicate_cases() -> Iterator[Case]:
    whole = {"ask": ASK, "fix": FIX, "repo": SOURCE}
    yield _pair("unrelated", "FAM-6", "Two tasks share only their scaffolding.", False, {})
    yield _pair("exact-copy", "FAM-6 FAM-9", "Two tasks have one env/. The later is blamed.", True, whole)
    for words, same in ((33, True), (32, False)):
        halves = {key: prose(key, words) + prose(f"other {key}", 40) for key in ("ask", "fix")}
        about = f"A task holds {words - 5} of 55 shingles of another's instruction and solution."
        yield _pair(f"{words}-words-held", "FAM-1 FAM-6", about, same, {"ask": ASK, "fix": FIX}, **halves)
    yield _pair("same-solution", "FAM-6", "Two instructions have one solution.", True, {"fix": FIX})
    about = "Two instructions have one solution, and one family in two spellings."
    yield _pair("declared-family", "FAM-6 FAM-4", about, False, {"fix": FIX, "family": "Ranking"}, family=" ranking ")
    yield _pair("same-repo", "FAM-6", "Two tasks differ in all but the repo.", False, {"repo": SOURCE})
    yield _pair("same-licence", "FAM-4", "Two solutions add one licence.", False, {"fix": STOCK})

    tiny, spaced = {"patch": ONE_LINE}, ONE_LINE.replace("+on", "+  on")
    yield _pair("tiny-elsewhere", "FAM-3 FAM-6", "One tiny patch is made to two repos.", False, tiny)
    about = "One tiny patch, white space aside, is made twice to one repo."
    yield _pair("tiny-in-one-place", "FAM-3 FAM-6", about, True, tiny | {"repo": SOURCE}, patch=spaced)
    scripts = [_task(name, fix=None).plus({f"tasks/{name}/env/solution/solve.sh": FIX}) for name in "ab"]
    yield _judged("same-script", "FAM-2", "With no patch, the solution's files count.", _pack(scripts), DUPLICATE, "b")

    templated = [_task(name, ask=ASK + prose(name, 20), fix=FIX + prose(name * 2, 30)) for name in "abc"]
    graded = [
        task.plus({f"tasks/{name}/env/tests/cases": prose(name * 3)})
        for name, task in zip("abc", templated, strict=True)
    ]
    yield _judged("template", "FAM-7", "Three tasks share a template, and each has its own tests.", _pack(graded))
    pack = _pack([_task(name, ask=f"{ASK} Read rows.csv.", fix=FIX) for name in "ab"])
    pack = pack.plus({f"tasks/{name}/env/environment/rows.csv": prose(name) for name in "ab"})
    yield _judged("other-inputs", "FAM-16", "Two tasks of one template each have their own input.", pack)
    copies = [_task(name, ask=ASK + name, fix=FIX) for name in "abc"]
    yield _judged("crowd-of-copies", "FAM-7 FAM-9", "Three tasks are one.", _pack(copies), DUPLICATE, "bc")

    for name, kept, same in (("one-grader", 30, True), ("one-grader-little-else", 0, False)):
        tasks = [_task("a", fix=FIX, repo=SOURCE), _task("b", fix=prose("fix", kept) + prose("more", 30), repo=SOURCE)]
        pack = _pack(tasks).plus({f"tasks/{each}/env/tests/cases": prose("cases") for each in "ab"})
        about = f"Two tasks have one environment and one grader, and {kept} words of a solution."
        yield _judged(name, "FAM-14 FAM-15", about, pack, DUPLICATE * same, "b" * same)

    unsolved = {"ask": ASK, "fix": None, "repo": SOURCE}
    yield _pair(
        "no-solutions", "FAM-8", "Two tasks with no solution ask the same of one repo.", True, unsolved, ask=ASK + "now"
    )
    pack = _pack([_task(name, ask=ASK, fix=None) for name in "ab"])
    about = "Two tasks with no solution ask the same of two repos. The check is not shown as passed."
    yield _judged("no-solutions-elsewhere", "FAM-8", about, pack, report=check("kinship", "skipped"))


def _split(name: str, rules: str, about: str, related: bool, first: dict[str, Any], second: dict[str, Any]) -> Case:
    pack = _pack([_task("a", **first), _task("b", **second)], splits={"eval": ["a"], "train": ["b"]})
    return _judged(name, rules, about, pack, LEAK * related, "a" * related)


def family_cases() -> Iterator[Case]:
    yield _split("apart", "FAM-10", "Unrelated tasks are on two sides.", False, {}, {})
    about = "One family is on two sides. The task outside train is blamed."
    yield _split("family-leaks", "FAM-10 FAM-12", about, True, {"family": "one"}, {"family": "one"})
    sources = ({"source": {"license": "MIT", "name": name}} for name in ("Depot", "depot "))
    yield _split("source-leaks", "FAM-10 FAM-4", "One source is on two sides.", True, *sources)
    yield _split(
        "patch-leaks", "FAM-10", "One tiny patch is on two sides.", True, {"patch": ONE_LINE}, {"patch": ONE_LINE}
    )
    for shared, related in ((20, True), (19, False)):
        # The file `flag` adds one value to each repo.
        small, large = ({"repo": with_fingerprints("source", size - 1)} for size in (shared, 40))
        about = f"Two repos share {shared} of 40 values."
        yield _split(f"repos-share-{shared}", "FAM-10 FAM-11", about, related, small, large)

    chain = [_task("a", family="one"), _task("b", family="one", repo=SOURCE), _task("c", repo=SOURCE)]
    pack = _pack(chain, splits={"train": ["a"], "eval": ["c"]})
    about = "Two tasks are related through one that is on no side."
    yield _judged("chain", "FAM-10 FAM-12", about, pack, LEAK, "c", warnings="pack.split-unassigned")
    pack = _pack([_task("a"), _task("b")], splits={"train": ["a", "b"], "eval": ["b"]})
    yield _judged("on-two-sides", "FAM-12", "A task is on two sides.", pack, LEAK, "b")


def assignment_cases() -> Iterator[Case]:
    command = "split pack --eval 0.25"
    tasks = [_task("a", family="one"), _task("b", family="one"), _task("c", family="two"), _task("d", family="two")]
    pack = _pack(tasks, splits={"eval": ["a"], "train": ["c"]})
    files = {
        "pack/manifest.json": {
            "json": {"splits": {"eval": has("a", "b") | lacks("c", "d"), "train": has("c", "d") | lacks("a", "b")}}
        }
    }
    about = "New tasks join their families, though the share is then missed."
    yield case("assignment", "FAM-13", about, command, {"pack": pack}, files=files)
    pack, kept = _pack(tasks, splits={"eval": ["a"], "train": ["b"]}), {"pack": {"unchanged": True}}
    yield case("assignment-refused", "FAM-13", "The earlier sides leak.", command, {"pack": pack}, LEAK, files=kept)
