"""Earlier deliveries after --against, and indexes of them."""

import shutil

import pytest

import bundlekit
from tests.dedup.test_packs import MAIN, corpus_of, dedup, verdicts, withheld_of
from tests.support.archives import tar_bytes
from tests.support.bundles import Outcome
from tests.support.packs import Pack, small_task


@pytest.fixture
def january(tmp_path, key):
    return Pack.example(tmp_path / "january", key, count=2)


@pytest.fixture
def february(tmp_path, key):
    pack = Pack.example(tmp_path / "february", key, count=0)
    pack.add("fresh")
    pack.add("known", repo="task-001")
    again = pack.add("again", seed="task-002")
    again.write("env/instruction.md", b"Please do this. " + again.read("env/instruction.md"))
    return pack


def test_a_repeat_fails_and_a_known_repo_is_a_note(january, february, carrier):
    outcome = dedup(february, january.sealed().carried(carrier))
    assert verdicts(outcome) == {"again": "fail", "fresh": "pass", "known": "pass"}
    assert outcome.paths("dedup.redelivery") == {"tasks/again"}
    assert "task-002 of january" in outcome.said("dedup.redelivery")
    assert outcome.paths("dedup.known-repo") == {"tasks/known"}
    assert outcome.report.matches == []


def test_a_delivery_inside_a_corpus_is_training_data_and_the_two_mix(january, february, tmp_path):
    corpus = corpus_of(tmp_path, february.task("fresh").read(MAIN))
    mixed = dedup(february, corpus, january.packed())
    assert verdicts(mixed) == {"again": "fail", "fresh": "fail", "known": "pass"}
    shutil.copytree(january, corpus / "january")
    archive = shutil.make_archive(tmp_path / "corpus", "tar", tmp_path, "corpus")
    shutil.copytree(january.sealed(), tmp_path / "alone/january")
    for inside in (corpus, archive, tmp_path / "alone"):
        outcome = dedup(february.task("known"), inside)
        assert (outcome.errors, outcome.notes) == ({"dedup.overlap"}, set())


def test_superseding_excuses_only_the_task_that_it_names(january, tmp_path, key):
    ids = [task.id for task in january.sealed().verify().report.tasks]
    second = small_task(tmp_path / "second", key, seed="task-001", supersedes=ids[0]).sealed()
    assert (dedup(second, january).verdict, dedup(second, january).notes) == ("pass", {"dedup.supersedes"})
    third = small_task(tmp_path / "third", key, seed="task-001", supersedes=second.verify().report.bundle.id)
    assert dedup(third, january, second).verdict == "pass"
    assert dedup(second, january, second.packed()).errors == {"dedup.redelivery"}
    assert dedup(third.declare(supersedes=ids[1]), january).errors == {"dedup.redelivery"}


@pytest.mark.parametrize("harm", ["cut", "task gone", "file gone", "volume gone", "withheld", "cut task"])
def test_an_earlier_delivery_that_falls_short_cannot_pass(january, february, tmp_path, harm):
    def cut(archive):
        return archive.archive(archive.read()[:-40], "january.tar.zst")

    earlier = {
        "cut": lambda: cut(january.packed()),
        "cut task": lambda: cut(january.task("task-001").packed()),
        "task gone": lambda: january.sealed().remove("tasks/task-002"),
        "file gone": lambda: january.sealed().remove("tasks/task-002/env/instruction.md"),
        "volume gone": lambda: january.volumes(1)[0],
        "withheld": lambda: january.sealed(withhold=["env/solution"]).packed(),
    }[harm]()
    assert bundlekit.index(earlier, tmp_path / "past").verdict == "incomplete"
    for against in (earlier, tmp_path / "past"):
        outcome = dedup(february.task("fresh"), against)
        assert (outcome.verdict, outcome.warnings) == ("incomplete", {"corpus.unreadable"})


def test_a_withheld_archive_named_with_its_delivery_completes_it(january, february, tmp_path):
    archive = january.sealed(withhold=["env/solution"]).packed()
    bundlekit.index(archive, tmp_path / "past")
    assert bundlekit.index([archive, withheld_of(archive)], tmp_path / "past")
    for against in ([archive, withheld_of(archive)], [tmp_path / "past"]):
        assert verdicts(dedup(february, *against)) == {"again": "fail", "fresh": "pass", "known": "pass"}


def test_an_index_grows_and_answers_as_the_archives_do(january, february, tmp_path, key):
    index, single = tmp_path / "past", small_task(tmp_path / "single", key, seed="fresh").packed()
    archives = [*january.volumes(1), single]
    assert [bundlekit.index(archive, index).verdict for archive in archives] == ["incomplete", "pass", "pass"]
    before = (index / "bundlekit-index.json").read_bytes()
    assert bundlekit.index(archives, index) and (index / "bundlekit-index.json").read_bytes() == before
    direct = dedup(february, *archives)
    assert direct.paths("dedup.redelivery") == {"tasks/again", "tasks/fresh"}
    assert dedup(february, index).report == direct.report

    for file in (index / "bundlekit-index.d").iterdir():
        good = file.read_bytes()
        file.write_bytes(good[:-1])
        assert dedup(february.task("known"), index).verdict == "incomplete"
        file.write_bytes(good)


def test_corpora_and_deliveries_never_share_an_index(january, tmp_path):
    corpus = corpus_of(tmp_path)
    assert bundlekit.index(january, tmp_path / "past") and bundlekit.index(corpus, tmp_path / "text")
    for given, output in (([january, corpus], "new"), (corpus, "past"), (january, "text")):
        with pytest.raises(bundlekit.UsageError, match="own"):
            bundlekit.index(given, tmp_path / output)


def test_a_fingerprint_file_shows_only_unchanged_repeats(january, february, tmp_path):
    shutil.copytree(january.sealed().task("task-001"), february / "tasks/task-001")
    bundlekit.fingerprint(february, tmp_path / "new.fp")
    found = verdicts(dedup(tmp_path / "new.fp", january))
    assert found == {"again": "incomplete", "fresh": "incomplete", "known": "incomplete", "task-001": "fail"}


def test_an_archive_with_its_documents_last_is_still_a_delivery(january, february):
    archive = january.archive(tar_bytes(january.sealed().items()[::-1]))
    assert Outcome(bundlekit.dedup(february.task("known"), against=archive)).notes == {"dedup.known-repo"}
