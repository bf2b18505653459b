import os
import pickle
import sys
import threading
import time
from collections import Counter
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import nullcontext

import pytest

import bundlekit
from bundlekit._corpus import shards
from bundlekit._corpus.model import CorpusFile, Shard
from bundlekit._dedup import dispatcher, executors, runner
from bundlekit._dedup.executors import WorkerPool
from bundlekit._findings.errors import UsageError
from tests.dedup.samples import code, write
from tests.support.execution import TEXTS, Inline, names


def test_threads_give_the_local_report_and_index_and_are_left_running(site):
    with ThreadPoolExecutor(3) as pool:
        assert site.scan(executor=pool).to_json() == site.scan().to_json()
        assert site.index("spread", executor=pool).corpus == site.index("local").corpus
    assert site.stored("spread") == site.stored("local")


def test_an_iterable_of_documents_goes_to_an_executor(site):
    report = bundlekit.dedup(site.repo, against=iter([bundlekit.Document("x", TEXTS[1])]), executor=Inline())
    assert [(match.path, match.document.id) for match in report.matches] == [("f1.py", "x")]


def test_a_file_address_is_its_path_and_only_a_corpus_may_be_an_address(site):
    assert bundlekit.dedup(site.repo, against=site.corpus.as_uri()).to_json() == site.scan().to_json()
    with pytest.raises(UsageError, match=r"^memory://b/task: only a corpus"):
        bundlekit.dedup("memory://user:secret@b/task", against=site.corpus)
    with pytest.raises(UsageError, match="written to a folder"):
        bundlekit.index(site.corpus, "memory://b/index")


def test_relative_paths_are_found_from_a_workers_other_folder(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    write(site.folder / "more.txt", TEXTS[2])

    class Elsewhere(Inline):
        def submit(self, function, order):
            with monkeypatch.context() as patch:
                patch.chdir(site.repo)
                return super().submit(function, order)

    execution, local = (
        bundlekit.dedup("repo", against=["more.txt", "corpus"], executor=e) for e in (Elsewhere(), None)
    )
    assert execution.to_json() == local.to_json()


@pytest.fixture
def machines(monkeypatch):
    """Three workers that share no memory with the client or each other, and take orders in turn."""
    monkeypatch.setattr(executors, "shared_in_process", lambda *_: nullcontext())

    class Machines(Executor):
        held, orders, payloads = ({}, {}, {}), 0, Counter()

        def submit(self, function, order):
            turn, self.orders = self.orders // 2 % 3, self.orders + 1
            monkeypatch.setattr(executors, "_LOADED", self.held[turn])
            monkeypatch.setattr(executors, "_PROCESS", str(turn))
            self.payloads.update([turn] * bool(order.payload))
            return Inline().submit(function, pickle.loads(pickle.dumps(order)))

    return Machines()


def test_the_query_is_sent_by_the_worker_and_not_by_the_shard(site, machines, scanned):
    for number in range(60):
        write(site.corpus / f"more/{number}.txt", code(number, 50))
    report = site.scan(executor=machines)
    # An executor may hand the order with the query to another worker than the one that asked.
    assert len(scanned) > 60 and len(machines.payloads) == 3 and machines.payloads.total() <= 6
    assert report.to_json() == site.scan().to_json()


def test_a_worker_of_another_version_gives_no_pass(site, machines, monkeypatch):
    monkeypatch.setattr(WorkerPool, "payload", executors.Payload("run", executors.VERSION, b""))
    monkeypatch.setattr(executors, "VERSION", "0.0.0")
    report = site.make_clean().scan(executor=machines)
    assert report.verdict == "incomplete" and "A worker has bundlekit 0.0.0" in report.findings[0].message


def test_a_worker_with_another_file_under_the_same_path_gives_no_pass(site):
    report = site.make_clean().scan(
        executor=Inline(lambda order: "c.tar" in names(order) and os.utime(site.corpus / "c.tar", (1, 1)))
    )
    assert (report.verdict, report.corpus.unread) == ("incomplete", ["c.tar"])
    assert "another size or date" in report.findings[0].message


def test_a_passing_fault_is_retried(site):
    tries = Counter()

    def flaky(order):
        tries[order.job.shard] += 1
        if tries[order.job.shard] < dispatcher.ATTEMPTS:
            raise OSError("not now")

    assert site.scan(executor=Inline(flaky)).to_json() == site.scan().to_json()


def failing_on(name):
    def before(order):
        if name in names(order):
            raise MemoryError("too large")

    return Inline(before)


def test_a_shard_that_keeps_failing_is_unread_and_is_done_on_the_next_run(site, scanned):
    report = site.make_clean().scan(executor=failing_on("c.tar"), work_dir=site.work)
    assert (report.verdict, report.corpus.unread) == ("incomplete", ["c.tar"])
    assert "MemoryError: too large" in report.findings[0].message
    scanned.clear()
    assert site.scan(work_dir=site.work) and scanned == ["c.tar"]


@pytest.mark.parametrize("stage", ["hash", "collect"])
def test_an_index_remembers_a_shard_that_kept_failing_until_it_is_mended(site, stage):
    def before(order):
        is_hashing = len(names(order)) > 8
        if "c.tar" in names(order) and is_hashing == (stage == "hash"):
            raise MemoryError

    site.make_clean()
    assert "c.tar" in site.index("index", executor=Inline(before)).corpus.unread
    assert bundlekit.dedup(site.repo, against=site.folder / "index").verdict == "incomplete"
    assert site.index("index").corpus == site.index("local").corpus
    assert bundlekit.dedup(site.repo, against=site.folder / "index")


def test_a_broken_executor_leaves_the_rest_unread(site):
    def before(order):
        if "a.jsonl" not in names(order):
            raise BrokenExecutor

    report = site.make_clean().scan(executor=Inline(before))
    assert report.verdict == "incomplete" and len(report.corpus.unread) == 8 and len(report.findings) == 1


@pytest.mark.parametrize("answer", [lambda replies: None, lambda replies: replies[0]], ids=["nothing", "another's"])
def test_an_answer_that_is_not_the_shards_own_gives_no_pass(site, answer):
    write(site.corpus / "z.txt", site.make_clean().repo.joinpath("f0.py").read_text())
    replies = []

    class Muddled(Inline):
        def submit(self, function, order):
            replies.append(function(order))
            return super().submit(lambda _: answer(replies) if "z.txt" in names(order) else replies[-1], order)

    report = site.scan(executor=Muddled())
    assert (report.verdict, report.corpus.unread) == ("incomplete", ["z.txt"])


def test_an_order_that_is_lost_is_sent_again(site, monkeypatch):
    for name, value in {"SILENCE_SECONDS": 0, "_PAUSE": 0.001}.items():
        monkeypatch.setattr(dispatcher, name, value)
    lost = []

    class Forgetful(Inline):
        def submit(self, function, order):
            if "c.tar" in names(order) and len(lost) < dispatcher.ATTEMPTS - 1:
                lost.append(Future())
                return lost[-1]
            return super().submit(function, order)

    assert site.scan(executor=Forgetful()).to_json() == site.scan().to_json()
    assert [future.cancelled() for future in lost] == [True, True]


def test_few_shards_are_begun_while_the_first_is_out_and_later_ones_go_in_batches():
    source, taken, first = CorpusFile("s3://c", "a", "s3://c/a", 1), [], Future()
    sizes = []

    class Straggler(WorkerPool):
        def submit(self, order):
            return first if order.number == 1 else Inline().submit(self.reply, order)

        def reply(self, order):
            sizes.append(1 + len(order.more))
            return executors.Reply((self.run, order.number), "p", 0, b"x", (b"x",) * len(order.more))

        def outage_reason(self):
            assert len(taken) == dispatcher.AHEAD * 2
            first.set_result(executors.Reply((self.run, 1), "p", 0, b"x"))

    tickets = (taken.append(size) or dispatcher.PendingShard(Shard((source,), size)) for size in range(1000))
    results = dispatcher.Dispatcher(Straggler(None, None, 2), lambda _, content: content).results(tickets)
    assert [shard.size for shard, _ in results] == list(range(1000))
    assert sizes[:50] == [1] * 50 and len(sizes) < 250


@pytest.fixture
def impatient(monkeypatch):
    for name, value in {"SILENCE_SECONDS": 0.01, "_PAUSE": 0.001, "_ROUNDS_BEFORE_BATCHES": 1}.items():
        monkeypatch.setattr(dispatcher, name, value)


class Hanging(Inline):
    """An order for which `hangs` holds is taken by a worker, and never answered."""

    def __init__(self, hangs):
        super().__init__()
        self.hangs, self.batches = hangs, 0

    def submit(self, function, order):
        self.batches += bool(order.more)
        if not self.hangs(order):
            return super().submit(function, order)
        (future := Future()).set_running_or_notify_cancel()
        return future


def test_a_shard_whose_worker_hangs_once_is_done_by_another(site, impatient):
    once = iter([True])
    pool = Hanging(lambda order: "c.tar" in names(order) and next(once, False))
    assert site.scan(executor=pool).to_json() == site.scan().to_json()
    assert pool.batches and next(once, None) is None


def test_a_shard_that_hangs_every_worker_is_named_and_the_rest_of_its_batch_is_read(site, impatient):
    report = site.make_clean().scan(executor=Hanging(lambda order: "c.tar" in names(order)))
    assert (report.verdict, report.corpus.unread) == ("incomplete", ["c.tar"])
    assert "no worker finished it in time" in report.findings[0].message


def test_a_scan_ends_when_every_worker_hangs(site, impatient):
    report = site.make_clean().scan(executor=Hanging(lambda order: True))
    assert report.verdict == "incomplete" and len(report.corpus.unread) == 9


def test_orders_that_only_wait_in_a_queue_are_waited_for(site, impatient):
    with ThreadPoolExecutor(1) as busy:
        busy.submit(time.sleep, 1)
        assert site.scan(executor=busy).corpus.unread == []


def test_a_failure_in_a_batch_costs_only_its_own_shard(site, impatient, monkeypatch):
    monkeypatch.setattr(dispatcher, "SILENCE_SECONDS", 60)
    report = site.make_clean().scan(executor=failing_on("plain/3.txt"))
    assert (report.verdict, report.corpus.unread) == ("incomplete", ["plain/3.txt"])


def test_workers_read_the_footers_of_many_files(site, monkeypatch):
    monkeypatch.setattr(runner, "_MANY_FOOTERS", 32)
    for number in range(40):
        os.link(site.corpus / "b.parquet", site.corpus / f"b{number}.parquet")
    local, index = site.scan().to_json(), site.index("local")
    readers, parts_of = set(), shards.parts_of
    noting = lambda *given: readers.add(threading.get_ident()) or parts_of(*given)  # noqa: E731
    monkeypatch.setattr(shards, "parts_of", noting)
    monkeypatch.setattr(runner, "parts_of", noting)
    with ThreadPoolExecutor(2) as pool:
        assert site.scan(executor=pool).to_json() == local
        assert site.index("spread", executor=pool).corpus == index.corpus
    assert readers and threading.get_ident() not in readers and site.stored("spread") == site.stored("local")


def test_the_shards_of_a_vast_corpus_grow_with_it():
    def sizes(count):
        files = [CorpusFile("c", f"{number}.gz", f"c/{number}.gz", shards.SHARD_SIZE) for number in range(count)]
        return {
            shard.size // shards.SHARD_SIZE for shard in shards.shards_of(shards.Corpus("c", True, files), finely=True)
        }

    assert sizes(100_000) == {1} and max(sizes(300_000)) == 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"executor": object()}, "no concurrent.futures.Executor"),
        ({"executor": Inline(), "scheduler": "tcp://127.0.0.1:1"}, "not both"),
        ({"scheduler": ""}, "tcp://HOST:PORT"),
        ({"scheduler": "tcp://127.0.0.1:1"}, r"bundlekit\[dask\]"),
        ({"shard": "0/2"}, "needs --work-dir"),
        *(({"shard": shard, "work_dir": "w"}, "is not I/N") for shard in ("3/2", "0/0", "-1/2", "1", "/2", "a/b")),
        ({"work_dir": "corpus/w"}, "would change"),
        ({"work_dir": "repo/f0.py"}, "not a folder"),
    ],
)
def test_wrong_requests_are_refused_by_both_commands(site, monkeypatch, options, words):
    monkeypatch.chdir(site.folder)
    monkeypatch.setitem(sys.modules, "distributed", None)
    for run in (site.scan, lambda **given: site.index("index", **given)):
        with pytest.raises(UsageError, match=words):
            run(**options)


def test_an_executor_that_was_shut_down_is_an_error(site):
    (pool := ThreadPoolExecutor(1)).shutdown()
    with pytest.raises(bundlekit.BundlekitError, match="takes no work"):
        site.scan(executor=pool)
