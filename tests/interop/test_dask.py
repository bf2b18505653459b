"""A real Dask cluster and real worker processes, all on 127.0.0.1, and runs that are killed."""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import pytest

import bundlekit
from bundlekit._corpus import shards
from bundlekit._dedup import dask_cluster, dispatcher, runner
from tests.dedup.samples import code, write
from tests.interop.support import run
from tests.support.execution import SHARD_SIZE, Inline, Site

dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")

# Every worker runs this. It logs each payload and shard, and dies on a file named in `poison` or `once`.
PRELOAD = """
import os, signal, sys, time
from pathlib import Path
from bundlekit._dedup import executors as worker

DESK = Path({desk!r})
# Dask may load this twice.
hold, check = vars(worker).setdefault("unwatched", (worker.load_payload, worker.require_same_files))

def note(what):
    with open(DESK / "log", "a") as log:
        log.write(f"{{what}} {{os.getpid()}}\\n")

def holding(payload):
    note("payload")
    return hold(payload)

def checking(job):
    check(job)
    if sys._getframe(1).f_code.co_name != "_result_of":
        return
    note("shard")
    name = job.shard.sources[0].name.replace("/", "-")
    if (DESK / f"poison-{{name}}").exists() or [path.unlink() for path in DESK.glob(f"once-{{name}}")]:
        note("death")
        os.kill(os.getpid(), signal.SIGKILL)
    if [path.unlink() for path in DESK.glob(f"freeze-{{name}}")]:
        note("frozen")
        os.kill(os.getpid(), signal.SIGSTOP)
    if (DESK / f"hang-{{name}}").exists():
        time.sleep(600)

worker.load_payload, worker.require_same_files = holding, checking
"""
KILLED_MIDWAY = f"""
import os, signal, sys
from bundlekit._cli.main import main
from bundlekit._corpus import shards
from bundlekit._dedup.work_dir import ResultCache

shards.SHARD_SIZE, put, count = {SHARD_SIZE}, ResultCache.put, iter(range(5))
ResultCache.put = lambda *given: os.kill(os.getpid(), signal.SIGKILL) if next(count) == 4 else put(*given)
main()
"""


class Cluster:
    """A scheduler in this process, and `dask worker` processes that nothing restarts."""

    def __init__(self, desk):
        self.desk, self.processes = desk, []
        write(desk / "watch.py", PRELOAD.format(desk=str(desk)))
        with dask.config.set({"distributed.scheduler.allowed-failures": 0, "temporary-directory": str(desk)}):
            self.local = distributed.LocalCluster(
                n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", protocol="tcp://", silence_logs=50
            )
        self.address = self.local.scheduler_address

    def add_worker(self):
        pinned = "--host 127.0.0.1 --protocol tcp --no-dashboard --dashboard-address 127.0.0.1:0"
        options = f"{pinned} --no-nanny --nthreads 1 --memory-limit 0 --local-directory . --preload watch.py"
        command = [sys.executable, "-m", "distributed.cli.dask_worker", self.address, *options.split()]
        self.processes.append(subprocess.Popen(command, cwd=self.desk))

    def staff(self, count):
        for _ in range(count - sum(process.poll() is None for process in self.processes)):
            self.add_worker()
        with distributed.Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=120)

    def kill_workers(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def close(self):
        self.kill_workers()
        self.local.close()


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    return tmp_path_factory.mktemp("desk")


@pytest.fixture(scope="module")
def cluster(desk):
    with closing(Cluster(desk)) as started:
        yield started


@pytest.fixture
def client(cluster, desk):
    cluster.staff(2)
    write(desk / "log", "")
    with distributed.Client(cluster.address, set_as_default=False) as connected:
        yield connected


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_SIZE", SHARD_SIZE)
    for number in range(30):
        write(tmp_path / f"corpus/more/{number}.txt", code(number, 50))
    return Site(tmp_path)


def logged(desk, what):
    return [line.split()[1] for line in (desk / "log").read_text().splitlines() if line.startswith(what)]


def test_two_workers_give_the_local_report_and_get_the_query_once_each(site, client, desk):
    assert site.scan(scheduler=client.scheduler.address).to_json() == site.scan().to_json()
    assert len(logged(desk, "shard")) > 30
    assert sorted(logged(desk, "payload")) == sorted(set(logged(desk, "shard"))) and len(logged(desk, "payload")) == 2


def test_two_workers_give_the_local_index(site, client):
    assert site.index("spread", scheduler=client.scheduler.address) and site.index("local")
    assert site.stored("spread") == site.stored("local")


def test_workers_that_read_the_footers_too_give_the_local_report(site, client, monkeypatch):
    monkeypatch.setattr(runner, "_MANY_FOOTERS", 1)
    monkeypatch.setattr(dispatcher, "_ROUNDS_BEFORE_BATCHES", 1)
    assert site.scan(scheduler=client.scheduler.address).to_json() == site.scan().to_json()


def test_dasks_own_executor_gives_the_local_report(site, client, desk):
    assert site.scan(executor=client.get_executor()).to_json() == site.scan().to_json()
    assert len(logged(desk, "payload")) < len(logged(desk, "shard")) / 3


def test_the_command_connects_to_the_scheduler_and_nothing_else(site, client):
    watched = """
import sys
import time
from bundlekit._cli.main import main

def watch(event, given):
    if event in ("socket.connect", "socket.sendto", "socket.bind"):
        print(*given[1][:2], file=sys.stderr)
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        print(given[0], file=sys.stderr)

sys.addaudithook(watch)
main()
"""
    address = client.scheduler.address
    arguments = "dedup", "repo", "--against", "corpus", "--json", "--scheduler", address
    done = run(sys.executable, "-c", watched, *arguments, cwd=site.folder, check=False)
    assert done.returncode == 1 and json.loads(done.stdout)["matches"] == json.loads(site.scan().to_json())["matches"]
    assert set(done.stderr.splitlines()) == {"127.0.0.1", f"127.0.0.1 {address.rpartition(':')[2]}"}


@pytest.mark.parametrize(
    ("bend", "words"),
    [
        ("sys.modules['bundlekit._util.version'].VERSION = '0.0.0'", "has bundlekit 0.0.0, not"),
        ("sys.modules['bundlekit._util.version'] = None", "lacks bundlekit"),
        ("sys.modules['bundlekit._dedup.executors']._date = lambda *_: None", "cannot see the corpus"),
    ],
)
def test_an_unfit_worker_is_named(site, client, bend, words):
    def set_up():
        import sys

        from bundlekit._dedup import executors as worker
        from bundlekit._util import version

        sys.unbent = version, version.VERSION, worker, worker._date
        exec(bend, {"sys": sys})

    def restore():
        import sys

        version, version.VERSION, worker, worker._date = sys.unbent
        sys.modules[version.__name__] = version

    client.run(set_up, workers=[name := min(client.nthreads())])
    try:
        with pytest.raises(bundlekit.BundlekitError, match=f"{name} {words}"):
            site.scan(scheduler=client.scheduler.address)
    finally:
        client.run(restore, workers=[name])


def test_a_worker_killed_midway_changes_no_match(site, client, desk):
    write(desk / "once-c.tar", "")
    assert site.scan(scheduler=client.scheduler.address).to_json() == site.scan().to_json()
    assert len(logged(desk, "death")) == 1


def test_a_worker_killed_midway_changes_no_index(site, client, desk):
    write(desk / "once-c.tar", "")
    assert site.index("spread", scheduler=client.scheduler.address) and site.index("local")
    assert site.stored("spread") == site.stored("local") and len(logged(desk, "death")) == 1


def test_a_shard_that_kills_every_worker_is_unread_and_no_other(site, cluster, client, desk):
    poison, newcomers = write(desk / "poison-c.tar", ""), [cluster.add_worker]

    def progress(stage, done, _total):
        """The shard kills both workers, so the rest falls to one that joins late."""
        if stage == "Scanning" and newcomers:
            newcomers.pop()()

    try:
        report = site.make_clean().scan(scheduler=client.scheduler.address, progress=progress)
    finally:
        poison.unlink()
    assert (report.verdict, report.corpus.unread) == ("incomplete", ["c.tar"])


@pytest.mark.parametrize(("mishap", "unread"), [("freeze-c.tar", []), ("hang-plain-5.txt", ["plain/5.txt"])])
def test_a_worker_that_hangs_is_timed_out(site, tmp_path, monkeypatch, mishap, unread):
    monkeypatch.setattr(dispatcher, "SILENCE_SECONDS", 4 if "freeze" in mishap else 0.5)
    monkeypatch.setattr(dask_cluster, "HEARTBEAT_SECONDS", 2)
    write(desk := tmp_path / "desk" / mishap, "")
    with closing(Cluster(desk.parent)) as doomed:
        doomed.staff(2)
        report = site.make_clean().scan(scheduler=doomed.address)
    assert (report.verdict, report.corpus.unread) == ("incomplete" if unread else "pass", unread)
    assert len(logged(desk.parent, "frozen")) == (not unread)


def test_a_cluster_that_is_busy_with_other_work_is_waited_for(site, tmp_path, monkeypatch):
    for name, value in {"SILENCE_SECONDS": 0.03, "_PAUSE": 0.002}.items():
        monkeypatch.setattr(dispatcher, name, value)
    with closing(Cluster(tmp_path)) as busy:
        busy.staff(1)
        with dask_cluster.connected(busy.address) as other:
            naps = [other.submit(time.sleep, 5, pure=False) for _ in range(sum(other.nthreads().values()))]
            report = site.make_clean().scan(scheduler=busy.address)
            assert report.verdict == "pass" and all(nap.done() for nap in naps)


def test_a_scheduler_that_is_silent_or_has_no_workers_is_named(site, tmp_path, monkeypatch):
    with closing(Cluster(tmp_path)) as empty, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(dask_cluster, "ANSWER_SECONDS", 2)
        with pytest.raises(bundlekit.BundlekitError, match="has no workers"):
            site.scan(scheduler=empty.address)
        with pytest.raises(bundlekit.BundlekitError, match="no Dask scheduler answers"):
            site.scan(scheduler=f"127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.parametrize("gone", ["workers", "scheduler"])
def test_a_cluster_that_goes_away_midway_gives_incomplete(site, tmp_path, monkeypatch, gone):
    monkeypatch.setattr(dask_cluster, "RETURN_SECONDS", 0.5)
    monkeypatch.setattr(dask_cluster, "ANSWER_SECONDS", 2)
    monkeypatch.setattr("bundlekit._util.progress._STEP", 1)
    with closing(Cluster(tmp_path)) as doomed:
        doomed.staff(1)
        endings = [doomed.close if gone == "scheduler" else doomed.kill_workers]

        def progress(stage, done, _total):
            if stage == "Scanning" and done and endings:
                endings.pop()()

        report = site.make_clean().scan(scheduler=doomed.address, progress=progress)
    assert report.verdict == "incomplete" and "plain/5.txt" in report.corpus.unread


def test_spawned_processes_give_the_local_report_and_get_the_query_about_once(site):
    payloads = []

    class Counting(ProcessPoolExecutor):
        def submit(self, function, order):
            payloads.append(bool(order.payload))
            return super().submit(function, order)

    with Counting(2, multiprocessing.get_context("spawn")) as pool:
        assert site.scan(executor=pool).to_json() == site.scan().to_json()
        assert len(payloads) > 30 and 1 <= sum(payloads) <= 5

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Counting, "submit", lambda self, *_: ProcessPoolExecutor.submit(self, os._exit, 1))
            assert site.make_clean().scan(executor=pool).verdict == "incomplete"


@pytest.mark.parametrize("command", ["dedup", "index"])
def test_a_run_that_is_killed_and_resumed_gives_the_local_result(site, client, command):
    given = ("repo", "--against", "corpus") if command == "dedup" else ("corpus", "-o", "resumed")
    where = ("--jobs", "1") if command == "index" else ("--scheduler", client.scheduler.address)
    killed = run(
        sys.executable, "-c", KILLED_MIDWAY, command, *given, *where, "--work-dir", "work", cwd=site.folder, check=False
    )
    before = {path: path.stat().st_ino for path in site.kept()}
    assert killed.returncode == -signal.SIGKILL and len(before) == 4
    if command == "dedup":
        assert site.scan(work_dir=site.work, scheduler=client.scheduler.address).to_json() == site.scan().to_json()
    else:
        assert site.index("resumed", work_dir=site.work) and site.index("local")
        assert site.stored("resumed") == site.stored("local")
    assert before == {path: path.stat().st_ino for path in before} and len(site.kept()) > 30


def test_a_remote_corpus_is_shared_out_resumed_and_indexed(site, tmp_path, monkeypatch):
    monkeypatch.setattr("bundlekit._dedup.work_dir.REMOTE_TICK", 0)
    files, address = pytest.importorskip("fsspec").filesystem("memory"), f"memory://{tmp_path.name}"
    files.put(f"{site.corpus}/", f"/{tmp_path.name}", recursive=True)
    local, orders = site.scan(), []
    for shard in ("1/2", "2/2"):
        bundlekit.dedup(site.repo, against=address, work_dir=site.work, shard=shard, executor=Inline())
    merged = bundlekit.dedup(site.repo, against=address, work_dir=site.work, executor=Inline(orders.append))
    assert (merged.matches, merged.corpus, orders) == (local.matches, local.corpus, [])
    assert bundlekit.index(address, tmp_path / "index", executor=Inline()).corpus == site.index("local").corpus
    assert "0 files added, 0 replaced" in bundlekit.index(address, tmp_path / "index", jobs=1).checks[1].detail
