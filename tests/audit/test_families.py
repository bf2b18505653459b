import hashlib
import itertools
import random
from pathlib import Path
from types import SimpleNamespace

import pytest

from bundlekit._audit import traits
from bundlekit._audit.duplicates import find_duplicates
from bundlekit._audit.families import choose_families, families_check, families_of, redeliveries
from bundlekit._audit.traits import Traits, traits_of
from bundlekit._integrity.listing import Entry
from bundlekit._integrity.snapshot import Snapshot, Store

PATCH, SCRIPT, ASK = "env/solution/canonical.patch", "env/solution/solve.sh", "env/instruction.md"
TESTS, MAIN = "env/tests/test_it.py", "env/environment/repo/main.py"
SALTS = itertools.count()


def text(seed, lines):
    chance = random.Random(str(seed))
    return "".join(" ".join(f"w{chance.getrandbits(30):x}" for _ in range(5)) + "\n" for _ in range(lines))


def edited(original, seed, count=2):
    words, chance = original.split(" "), random.Random(seed)
    for place in chance.sample(range(len(words)), count):
        words[place] += f" x{chance.getrandbits(30)}"
    return " ".join(words)


def patch(added, removed=""):
    lines = [f"-{line}\n" for line in removed.splitlines()] + [f"+{line}\n" for line in added.splitlines()]
    return "--- a/main.py\n+++ b/main.py\n@@ -1 +1 @@\n" + "".join(lines)


def task(seed, changes=None, absent=(), salt=None, **fields):
    files = {
        ASK: text(("ask", seed), 20),
        PATCH: patch(text(("fix", seed), 20)),
        SCRIPT: "#!/bin/bash\nset -euo pipefail\ncd /app && git apply /solution/canonical.patch\n",
        TESTS: text(("tests", seed), 20),
        MAIN: text("repo", 40),
    }
    store, entries = Store(), {}
    for path, content in sorted((files | (changes or {})).items()):
        if content is not None and not path.startswith(absent):
            digest = hashlib.sha256(content.encode()).hexdigest()
            store.put(digest, content.encode())
            entries[path] = Entry("f", len(content), digest, path)
    public = {part: Entry("w", 0, f"{salt or next(SALTS)} {seed}", part) for part in absent}
    snapshot = Snapshot(entries, store, absent)
    return traits_of(SimpleNamespace(snapshot=snapshot, fields=fields, manifest=None, public=public))


def reworked(seed, number):
    ask, fix = edited(text(("ask", seed), 20), number), edited(text(("fix", seed), 20), number)
    return task(seed, {ASK: ask, PATCH: patch(fix)})


def blamed(*tasks):
    return sorted({link.later for link in find_duplicates(tasks) if link.is_sure})


def groups(*tasks):
    return families_of(tasks, find_duplicates(tasks)).groups()


@pytest.mark.parametrize("count", [2, 3, 20, 200])
def test_every_copy_but_the_first_is_blamed(count):
    honest = [task(seed) for seed in range(1, 6)]
    assert blamed(*honest, *[task(0)] * count) == list(range(6, 5 + count))
    assert blamed(*honest, *(reworked(0, number) for number in range(count))) == list(range(6, 5 + count))


@pytest.mark.parametrize("count", [2, 20])
def test_one_solution_needs_a_declared_family(count):
    same = {PATCH: patch(text("fix", 20))}
    assert blamed(*(task(seed, same) for seed in range(count))) == list(range(1, count))
    assert blamed(*(task(seed, same, family="f") for seed in range(count))) == []
    assert blamed(*(task(seed, same | {ASK: text(0, 9)}, family="f") for seed in range(count))) == list(range(1, count))


def test_one_instruction_alone_is_no_duplicate():
    assert blamed(*(task(seed, {ASK: text(0, 20)}) for seed in range(3))) == []


def test_padding_does_not_hide_a_copy():
    padded = {ASK: text(("ask", 0), 20) + text(1, 60), PATCH: patch(text(("fix", 0), 20) + text(2, 60))}
    assert blamed(task(0), task(1, padded)) == [1]


@pytest.mark.parametrize("count", [3, 30])
def test_templates_make_no_duplicates_and_hide_none(count):
    def templated(seed, more=""):
        script = text("stock", 40) + text(("fix", seed), 3) + more
        return task(seed, {ASK: text("form", 40) + text(seed, 4) + more, PATCH: None, SCRIPT: script})

    honest = [templated(seed) for seed in range(count)]
    assert blamed(*honest) == []
    assert blamed(*honest, *(templated(1, f"again x{n}") for n in range(20))) == list(range(count, count + 20))


def test_stock_script_is_no_solution():
    assert blamed(task(0, {PATCH: None}), task(1, {PATCH: None})) == []


def test_licence_header_is_no_solution():
    licence = next(Path(pytest.__file__).parents[1].glob("pytest-*.dist-info/**/LICENSE*")).read_text()
    assert blamed(*(task(seed, {PATCH: patch(licence + text(seed, 2))}) for seed in range(2))) == []


def test_diff_inside_a_script_is_the_patch():
    script = f"git apply <<'EOF'\n{patch(text(('fix', 0), 20))}EOF\n"
    assert blamed(task(0), task(1, {PATCH: None, SCRIPT: script})) == [1]


def test_tiny_patches_count_by_their_exact_lines():
    def tiny(seed, new, repo="repo"):
        return task(seed, {PATCH: patch(new, "if a < b:"), MAIN: text(repo, 40)})

    assert blamed(tiny(0, "if a <= b:"), tiny(1, "if a > b:"), tiny(2, "if a <= b:", "other")) == []
    assert blamed(tiny(0, "if a <= b:"), tiny(1, "if a<=b:")) == [1]
    assert blamed(tiny(0, ""), tiny(1, "")) == [1]


def test_steps_count_together():
    def stepped(seed, more=""):
        files = {ASK: None, PATCH: None, SCRIPT: None}
        for step in "ab":
            files[f"env/steps/{step}/instruction.md"] = text((step, seed), 10) + more
            files[f"env/steps/{step}/solution/solve.sh"] = text((seed, step), 10) + more
        return task(seed, files)

    assert blamed(stepped(0), stepped(1), stepped(0, "and more")) == [2]


def test_withheld_solutions_leave_the_instruction_and_are_not_called_checked():
    tasks = [task(seed, absent=("env/solution", "env/tests")) for seed in (0, 1, *[0] * 8)]
    assert blamed(*tasks) == list(range(2, 10))
    assert families_check([], {"a": tasks[0]}, 1).status == "skipped"
    assert families_check([], {"a": task(0)}, 2).status == "skipped"
    assert families_check([], {"a": task(0)}, 1).status == "pass"


def test_plain_files_are_duplicates_only_when_equal():
    def plain(note, name):
        files = dict.fromkeys([ASK, PATCH, SCRIPT, TESTS]) | {"note.txt": note, "manifest.json": name}
        return task(0, files)

    assert blamed(plain("x", "a"), plain("y", "b"), plain("x", "c")) == [2]


def test_reformatted_and_moved_repos_are_one_family():
    moved = {MAIN: None, "env/environment/repo/src/b.py": text("repo", 40).upper().replace(" ", ",\r\n\t")}
    assert groups(task(0), task(1, {MAIN: text("other", 40)}), task(2, moved)) == [[0, 2], [1]]


def test_families_are_transitive():
    versions = [task(n, {MAIN: "".join(text(part, 50) for part in range(n, n + 8))}) for n in range(10)]
    assert groups(versions[0], versions[9]) == [[0], [1]]
    assert groups(*versions) == [list(range(10))]


def test_redeliveries_from_stored_traits():
    earlier = {f"old{seed}": Traits.from_bytes(task(seed).to_bytes()) for seed in range(3)}
    apart = task(8, {MAIN: text("other", 40)})
    new = {"a": reworked(1, 0), "b": task(7), "c": apart, "d": apart, "e": task(2), "f": task(2)}
    assert [repeat[:3] for repeat in redeliveries(new, earlier)] == [
        ("a", "old1", True),
        ("b", "old0", False),
        ("e", "old2", True),
        ("f", "old2", True),
    ]
    assert list(redeliveries(new, {})) == list(redeliveries({}, earlier)) == []
    with pytest.raises(ValueError, match="damaged"):
        Traits.from_bytes(task(0).to_bytes()[:-9])


def test_traits_do_not_depend_on_the_backend(monkeypatch):
    with_kernel = task(0)
    monkeypatch.setattr(traits, "backend_name", lambda: "numpy")
    assert task(0) == with_kernel


def test_merged_samples_are_the_sample_of_the_union():
    chance = random.Random(0)
    for _ in range(100):
        sets = [chance.sample(range(500), chance.randrange(20)) for _ in range(chance.randrange(12))]
        merged = traits.merged((traits.sample_of(each, 8) for each in sets), 8)
        assert merged == traits.sample_of(itertools.chain(*sets), 8)


def test_chosen_families_come_as_close_as_any_could():
    chance = random.Random(0)
    for _ in range(200):
        sizes = [chance.randint(1, 9) for _ in range(chance.randint(2, 6))]
        wanted = chance.random() * sum(sizes)
        totals = [sum(some) for count in range(1, len(sizes)) for some in itertools.combinations(sizes, count)]
        total = sum(sizes[place] for place in choose_families(sizes, wanted, 1, sum(sizes) - 1))
        assert abs(total - wanted) == min(abs(each - wanted) for each in totals)


def test_crowd_of_copies_with_edited_tests_is_no_template():
    def copy(number):
        ask, fix, tests = (text((part, 0), 20) + text((part, number), 4) for part in ("ask", "fix", "tests"))
        return task(0, {ASK: ask, PATCH: patch(fix), TESTS: tests})

    assert blamed(*map(copy, range(1, 21))) == list(range(1, 20))


def outcome(*tasks):
    return [(link.later, link.severity) for link in find_duplicates(tasks)]


def partly(part, kept):
    """The first `kept` of task 0's 20 lines, and others for the rest."""
    return text((part, 0), kept) + text((part, "again"), 20 - kept)


def again(ask, fix, more=None, **options):
    return task(0, {ASK: partly("ask", ask), PATCH: patch(partly("fix", fix))} | (more or {}), **options)


@pytest.mark.parametrize(("ask", "fix", "severity"), [(14, 0, "error"), (0, 8, "error"), (0, 0, "warning")])
def test_one_environment_and_grader_need_little_else(ask, fix, severity):
    assert outcome(task(0), task(1), again(ask, fix)) == [(2, severity)]


def test_edits_to_every_part_leave_a_doubt():
    copy = again(0, 14, {"env/environment/Dockerfile": "# v2\n", TESTS: partly("tests", 19)})
    assert outcome(task(0), task(1), copy) == [(2, "warning")]


def test_a_declared_family_does_not_excuse_unseen():
    assert outcome(task(0, family="f"), again(0, 20, family="f")) == [(1, "note")]
    assert outcome(task(0, family="f"), again(14, 0, family="f")) == [(1, "error")]


def test_a_generic_grader_shows_nothing():
    assert outcome(*(task(seed, {TESTS: text("judge", 20)}) for seed in range(6))) == []
    assert outcome(*(task(seed, {TESTS: "exit 0\n"}) for seed in range(2))) == []


@pytest.mark.parametrize("absent", [(), ("env/solution",), ("env/solution", "env/tests")])
def test_bugs_planted_in_one_repo_share_an_instruction_and_a_suite(absent):
    def planted(seed):
        fix = patch(text("idiom", 12) * (seed < 2) + text(seed, 8))
        files = {ASK: text("find it", 20), TESTS: text("suite", 20), MAIN: text("repo", 40) + text(seed, 1), PATCH: fix}
        return task(seed, files | {ASK: files[ASK] + text(("ask", seed), 2) * (not absent)}, absent)

    assert outcome(*map(planted, range(6))) == []


def test_reworded_copy_without_its_solution():
    hidden = {"absent": ("env/solution", "env/tests")}
    assert outcome(task(0, **hidden), task(1, **hidden), again(8, 20, **hidden)) == [(2, "warning")]
    assert outcome(task(0, **hidden, salt="kept"), again(0, 20, **hidden, salt="kept")) == [(1, "error")]
    assert outcome(task(0, absent=("env/solution",)), again(14, 20, absent=("env/solution",))) == [(1, "error")]
    with_preamble = [task(seed, {ASK: text("about", 20) + text(seed, 9)}, **hidden) for seed in range(3)]
    assert outcome(*with_preamble, task(4, **hidden), task(5, **hidden)) == [(1, "note"), (2, "note")]


def test_reworked_redelivery_from_stored_traits():
    stored = Traits.from_bytes(task(0).to_bytes())
    assert stored.grader == stored.solution_files == b""
    new = {"a": again(20, 0), "b": again(0, 16), "c": again(15, 0)}
    found = [(repeat.same_task, repeat.may_repeat) for repeat in redeliveries(new, {"old": stored})]
    assert found == [(True, False), (True, False), (False, True)]


def test_templated_redelivery_with_a_comment_on_its_tiny_patch_is_doubted():
    def tiny(seed, comment=""):
        return task(seed, {ASK: text("form", 20) + text(seed, 4), PATCH: patch(f"if a < b{seed}:\n{comment}")})

    earlier = {f"old{seed}": Traits.from_bytes(tiny(seed).to_bytes()) for seed in range(6)}
    [repeat] = redeliveries({"new": tiny(3, text("comment", 3))}, earlier)
    assert repeat.other == "old3" and repeat.may_repeat


def from_template(seed, differs, more=None):
    chance = random.Random(seed)
    rows = "id,price\n" + "".join(f"{row},{chance.randrange(9999)}\n" for row in range(30))
    own = {
        "input": {"env/environment/data.csv": rows},
        "answer file": {"env/tests/expected.json": f'{{"total": {seed + 20}}}', SCRIPT: text("fix", 20) + f"{seed}"},
        "assertion": {TESTS: text("suite", 20) + f"assert total == {seed + 20}\n", SCRIPT: text("fix", 20) + f"{seed}"},
    }
    shared = {ASK: text("form", 20) + "Read data.csv.", PATCH: None, SCRIPT: text("fix", 20), TESTS: text("suite", 20)}
    files = shared | own[differs]
    return task(0, files | {path: files.get(path, "") + added for path, added in (more or {}).items()})


@pytest.mark.parametrize("count", [2, 30])
@pytest.mark.parametrize("differs", ["input", "answer file", "assertion"])
def test_tasks_of_one_template_differ_by_their_data(count, differs):
    honest = [from_template(seed, differs) for seed in range(count)]
    assert {severity for _, severity in outcome(*honest)} <= {"note"}
    padding = {ASK: " Be quick.", "env/environment/data.csv": "30,5\n", "env/environment/unused.txt": text(1, 50)}
    assert blamed(*honest, from_template(count // 2, differs, padding)) == [count]


def test_new_expected_values_do_not_excuse_the_same_patch():
    assert blamed(*(task(0, {TESTS: text("suite", 20) + f"assert total == {n}\n"}) for n in (20, 30))) == [1]
