import inspect
import json
import os
import random
from types import SimpleNamespace

import pytest

import bundlekit
from bundlekit._cli.main import run
from bundlekit._corpus import shards
from bundlekit._corpus.model import CorpusFile, Shard
from bundlekit._dedup import work_dir
from tests.dedup.samples import code, found, write
from tests.support.execution import TEXTS, Inline, Site


def test_a_rerun_scans_nothing_and_reports_the_same(site, scanned, monkeypatch):
    write(site.corpus / os.fsdecode(b"a\xff.txt"), TEXTS[3])
    first = site.scan(work_dir=site.work, jobs=2)
    assert len(site.kept()) == len(scanned) > 6
    scanned.clear()
    monkeypatch.chdir(site.folder)
    again = bundlekit.dedup("repo", against="corpus", work_dir="work", executor=Inline())
    assert not scanned and again.to_json() == first.to_json() == site.scan().to_json()


@pytest.mark.parametrize("has_change_time", [True, False])
def test_a_change_that_keeps_size_and_date_is_scanned(site, scanned, monkeypatch, has_change_time):
    monkeypatch.setattr(work_dir, "HAS_CHANGE_TIME", has_change_time)
    copy = site.make_clean().repo.joinpath("f0.py").read_text()
    before = write(path := site.corpus / "z.txt", code("other", 20)[: len(copy)]).stat()
    assert site.scan(work_dir=site.work)
    path.write_text(copy)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    scanned.clear()
    assert found(site.scan(work_dir=site.work)) == [("f0.py", "exact", "z.txt", None)] and len(scanned) == 1


def test_a_remote_file_is_known_by_its_stamp_and_never_without_one(monkeypatch):
    monkeypatch.setattr(work_dir, "REMOTE_TICK", 0)
    first, second, none = (
        work_dir.ShardKeys().of("scan", Shard((CorpusFile("s3://b", "a", "s3://b/a", 9, "data", stamp),), 9))
        for stamp in (1, 2, 0)
    )
    assert first and second and first != second and none is None


def test_a_remote_file_is_not_read_within_the_second_of_its_listing(monkeypatch):
    """It could still be rewritten with the date that was listed."""
    clock = [50.0]
    monkeypatch.setattr(work_dir, "time", SimpleNamespace(monotonic=lambda: sum(clock), sleep=clock.append))
    namer = work_dir.ShardKeys()
    for name in "ab":
        namer.of("scan", Shard((CorpusFile("s3://b", name, f"s3://b/{name}", 9, "data", 1),), 9))
        assert sum(clock) == 51


def test_the_files_of_a_small_corpus_are_shared_out_and_kept_one_by_one(site, scanned, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_SIZE", 1 << 24)
    site.make_clean()
    verdicts = [site.scan(work_dir=site.work, shard=shard).verdict for shard in ("0/3", "1/3", None, "2/3", None)]
    assert verdicts == ["incomplete"] * 3 + ["pass"] * 2
    scanned.clear()
    (site.corpus / "b.parquet").unlink()
    write(site.corpus / "0.txt", code("added"))
    write(site.corpus / "plain/3.txt", (site.repo / "f0.py").read_text())
    assert found(site.scan(work_dir=site.work)) == [("f0.py", "exact", "plain/3.txt", None)]
    assert scanned == ["0.txt", "plain/3.txt"]


def test_a_file_that_is_added_to_many_moves_few_cuts():
    def plan(numbers):
        sources = [CorpusFile("c", f"{number:05}.txt", f"c/{number:05}.txt", 1000) for number in numbers]
        return {tuple(shard.sources) for shard in shards.shards_of(shards.Corpus("c", True, sources), finely=True)}

    before, after = plan(range(1, 3000)), plan(range(3000))
    assert len(before) > 500 and len(after - before) < len(before) / 20


def test_documents_are_known_by_their_text(site):
    verdicts = [
        bundlekit.dedup(site.repo, against=[bundlekit.Document("x", text)], work_dir=site.work).verdict
        for text in (code("other", 20)[: len(TEXTS[0])], TEXTS[0])
    ]
    assert verdicts == ["pass", "fail"]


@pytest.mark.parametrize(
    "options",
    [{}, {"renamed": False}, {"depth": "exact"}, {"text_field": "text"}, {"id_field": "text"}],
    ids=lambda options: next(iter(options), "query"),
)
def test_another_query_or_parameter_reuses_nothing(site, scanned, options):
    write(site.repo / "varied.py", inspect.getsource(json.decoder))
    site.scan(work_dir=site.work)
    count = len(scanned)
    (site if options else site.make_clean()).scan(work_dir=site.work, **options)
    assert len(scanned) == 2 * count


def test_damaged_results_are_redone(site, scanned):
    first = site.scan(work_dir=site.work)
    flipped, cut, emptied, swapped, other, *_ = site.kept()
    assert other.read_bytes().startswith(b"bundlekit-work/1\n")
    flipped.write_bytes((content := flipped.read_bytes())[:-1] + bytes([content[-1] ^ 1]))
    cut.write_bytes(cut.read_bytes()[:-9])
    emptied.write_bytes(b"")
    swapped.write_bytes(other.read_bytes())
    scanned.clear()
    assert site.scan(work_dir=site.work).to_json() == first.to_json() and len(scanned) == 4


def test_an_unread_shard_is_not_kept_and_the_merge_says_why(site, scanned):
    write(site.corpus / "z.parquet", (site.corpus / "b.parquet").read_bytes()[:-20])
    for number in range(2):
        site.scan(work_dir=site.work, shard=f"{number}/2")
    scanned.clear()
    merged = site.scan(work_dir=site.work)
    assert scanned == ["z.parquet"] and merged.corpus.unread == ["z.parquet"]
    assert merged.to_json() == site.scan().to_json()


def test_the_merge_refuses_to_pass_until_every_share_is_there(site, scanned):
    site.make_clean()
    tasks = [site.scan(work_dir=site.work, shard=shard) for shard in ("0/3", "2/3")]
    assert [(each.verdict, len(each.findings)) for each in tasks] == [("incomplete", 1)] * 2
    scanned.clear()
    merge = site.scan(work_dir=site.work)
    assert merge.verdict == "incomplete" and merge.corpus.unread and not scanned
    assert "--shard 1/3." in merge.findings[0].message
    assert site.scan(work_dir=site.work, shard="1/3")
    scanned.clear()
    assert site.scan(work_dir=site.work) and not scanned


def test_one_share_of_one_finishes_an_array_that_was_given_up(site):
    site.make_clean().scan(work_dir=site.work, shard="1/5")
    assert site.scan(work_dir=site.work, shard="0/1") and site.scan(work_dir=site.work)


def test_marks_without_results_prove_nothing(site):
    for number in range(2):
        site.scan(work_dir=site.work, shard=f"{number}/2")
    for path in site.kept():
        path.unlink()
    assert site.scan(work_dir=site.work).to_json() == site.scan().to_json()


def test_a_task_never_gives_a_wrong_row(site):
    rows = [json.loads(line)["id"] for line in (site.corpus / "a.jsonl").read_text().splitlines()]
    report = bundlekit.dedup(site.repo, against=site.corpus / "a.jsonl", work_dir=site.work, shard="1/2")
    assert report.matches
    assert all(each.document.row in (None, rows.index(each.document.id)) for each in report.matches)


@pytest.mark.parametrize("seed", range(6))
def test_sharding_never_alters_the_report(tmp_path, monkeypatch, scanned, seed):
    site, chance = Site(tmp_path, seed), random.Random(seed)
    monkeypatch.setattr(shards, "SHARD_SIZE", 1 << 24)
    whole = site.scan()
    monkeypatch.setattr(shards, "SHARD_SIZE", chance.randrange(2000, 12_000))
    count, base = chance.randint(2, 4), seed % 2
    scanned.clear()
    for number in chance.sample(range(base, count + base), count):
        where = chance.choice([{"jobs": 1}, {"jobs": 2}, {"executor": Inline()}])
        site.scan(work_dir=site.work, shard=f"{number}/{count}", **where)
    assert len(scanned) == len(site.kept())
    assert whole.matches and site.scan(work_dir=site.work).to_json() == whole.to_json()
    assert len(scanned) == len(site.kept())


def test_an_array_builds_the_local_index_and_only_the_merge_writes_it(site, capsys):
    command = ["index", str(site.corpus), "-o", str(site.folder / "index"), "-j1", "--work-dir", str(site.work)]
    assert [run([*command, "--shard", "1/2"]), run(command)] == [3, 3]
    assert "--shard 0/2" in " ".join(capsys.readouterr().out.split())
    assert run([*command, "--shard", "2/2"]) == 3 and not (site.folder / "index").exists()
    orders = []
    assert site.index("index", work_dir=site.work, executor=Inline(orders.append)) and not orders
    assert site.index("local") and site.stored("index") == site.stored("local")


def test_an_index_is_updated_through_a_work_folder(site):
    site.index("index", work_dir=site.work)
    write(site.corpus / "plain/2.txt", TEXTS[3] + "\n")
    write(site.corpus / "plain/20.txt", TEXTS[1])
    updated, fresh = site.index("index", work_dir=site.work), site.index("local")
    assert "1 file added, 1 replaced" in updated.checks[1].detail and updated.corpus == fresh.corpus
    ours, theirs = (bundlekit.dedup(site.repo, against=site.folder / name) for name in ("index", "local"))
    assert ours.matches == theirs.matches
