"""A corpus in a real S3 server: SeaweedFS, on loopback. Its `weed` must be on the PATH."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

import bundlekit
from bundlekit._corpus import remote as retries
from bundlekit._corpus import remote as store
from bundlekit._corpus import shards
from tests.corpus.remote_samples import every_format, outcome
from tests.dedup.samples import SECRET, code, found, gaps, jsonl, parquet, rows_of, write
from tests.interop import support
from tests.interop.test_dask import Cluster, logged

KEY, SECRET_KEY = "AKIDCORPUSREADER", "loopback/only+secret"
LOOPBACK = ("-ip.bind=127.0.0.1",)
CLEAN = jsonl(rows_of(*map(code, range(20))))


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def ports(*prefixes):
    flags = [f"-{prefix}port{kind}" for prefix in prefixes for kind in ("", ".grpc")]
    return dict(zip(flags, free_ports(len(flags)), strict=True))


@contextmanager
def weed(folder, *arguments, chosen):
    command = ["weed", f"-logdir={folder}", *arguments, *LOOPBACK, *(f"{flag}={port}" for flag, port in chosen.items())]
    with open(folder / "output", "ab") as log:
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def patiently(attempt):
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        with suppress(OSError):
            return attempt()
        time.sleep(0.1)
    return attempt()


class Storage:
    """One store, with an S3 gateway that stays and any that a test starts and stops."""

    def __init__(self, folder, filer):
        self.folder, self._filer = folder, filer

    @contextmanager
    def gateway(self):
        chosen = ports("")
        options = (f"-filer={self._filer}", "-config=keys.json", "-port.iceberg=0", "-localSocket=" + self._socket())
        with weed(self.folder, "s3", *options, chosen=chosen) as process:
            patiently(lambda: socket.create_connection(("127.0.0.1", chosen["-port"])).close())
            yield f"http://127.0.0.1:{chosen['-port']}", process

    def upload(self, prefix, files):
        from pyarrow.fs import S3FileSystem

        # The endpoint, the region and the keys come from the variables that the fixture has set.
        client = S3FileSystem(endpoint_override=self.endpoint, region="us-east-1", allow_bucket_creation=True)
        client.create_dir(prefix.partition("/")[0])
        for name, content in files.items():
            with client.open_output_stream(f"{prefix}/{name}", compression=None) as stream:
                stream.write(content)
        return f"s3://{prefix}"

    def _socket(self):
        return f"s3-{time.monotonic_ns()}.sock"


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    support.need("weed")
    folder, chosen = tmp_path_factory.mktemp("weed"), ports("master.", "volume.", "filer.")
    identity = {"name": "reader", "credentials": [{"accessKey": KEY, "secretKey": SECRET_KEY}], "actions": ["Admin"]}
    (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
    options = (
        *("-ip=127.0.0.1", "-master.telemetry=false", f"-dir={folder}", "-master.peers=none", "-filer"),
        *("-filer.localSocket=filer.sock", "-master.volumeSizeLimitMB=64", "-volume.max=50", "-volume.minFreeSpace=0"),
    )
    storage = Storage(folder, f"127.0.0.1:{chosen['-filer.port']}.{chosen['-filer.port.grpc']}")
    with ExitStack() as stack:
        stack.enter_context(weed(folder, "server", *options, chosen=chosen))
        patiently(lambda: socket.create_connection(("127.0.0.1", chosen["-filer.port.grpc"])).close())
        storage.endpoint, _ = stack.enter_context(storage.gateway())
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        # With all of these, the client asks nothing of AWS or of a metadata address.
        for name, value in {
            "AWS_ENDPOINT_URL": storage.endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "*",
        }.items():
            patch.setenv(name, value)
        patiently(lambda: storage.upload("corpora/ready", {"a.jsonl": CLEAN}))
        yield storage


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "WAITS", (0.05, 0.1))
    retries.OUTAGES.clear()
    return write(tmp_path / "repo/a.py", SECRET).parent


def said(report):
    return " ".join(finding.message for finding in report.findings)


def test_the_command_gives_the_matches_of_the_local_copy_from_forked_workers(storage, tmp_path):
    corpus, repo = every_format()
    filler = [code(row, 200) for row in range(40)] * 35
    corpus["large/a.jsonl"] = jsonl(rows_of(*filler, SECRET))
    corpus["large/a.parquet"] = parquet({"text": [*filler, SECRET]}, row_group_size=100, use_dictionary=False)
    for folder, files in (("corpus", corpus), ("repo", repo | {"a.py": SECRET})):
        for name, content in files.items():
            write(tmp_path / folder / name, content)
    address = storage.upload("corpora/every format", corpus)
    assert sum(shard.part is not None for shard in shards.shards_of(shards.find_corpus(address))) == 4

    done = support.bundlekit("dedup", "repo", "--against", address, "--jobs=3", "--json", cwd=tmp_path, check=False)
    assert (done.returncode, done.stderr) == (1, "")
    remote = {key: json.loads(done.stdout)[key] for key in ("verdict", "corpus", "matches", "findings")}
    assert remote == outcome(bundlekit.dedup(tmp_path / "repo", against=tmp_path / "corpus", jobs=1))
    assert (len(remote["matches"]), remote["corpus"]["unread"]) == (len(repo) + 2, [])
    # This process has used S3 itself by now, and its workers must not share its client.
    assert outcome(bundlekit.dedup(tmp_path / "repo", against=address + "/", jobs=3)) == remote


def test_one_object_a_bucket_and_an_index_of_them(storage, repo, tmp_path):
    storage.upload("whole", {"set/a.jsonl": jsonl(rows_of(SECRET)), "set-2/b.jsonl": CLEAN})
    assert found(bundlekit.dedup(repo, against="s3://whole/set/a.jsonl")) == [("a.py", "exact", "a.jsonl", 0)]
    assert bundlekit.dedup(repo, against="s3://whole/set").corpus.documents == 1
    bundlekit.index(f"s3://{KEY}:{SECRET_KEY}@whole", tmp_path / "index")
    for place in ("s3://whole", tmp_path / "index"):
        report = bundlekit.dedup(repo, against=place)
        assert (found(report), gaps(report)) == ([("a.py", "exact", "set/a.jsonl", 0)], set())


def test_a_dask_worker_scans_and_indexes_a_bucket_and_only_what_changed_is_redone(storage, repo, tmp_path):
    before, after = (jsonl(rows_of(text)) for text in (code("other", 50)[: len(SECRET)], SECRET))
    size = max(len(before), len(after))
    storage.upload("corpora/kept", {"a.jsonl": CLEAN, "b.jsonl": before.ljust(size)})
    address, work = f"s3://{KEY}:{SECRET_KEY}@corpora/kept", tmp_path / "work"
    with closing(Cluster(tmp_path / "desk")) as cluster:
        cluster.staff(1)
        where = {"scheduler": cluster.address, "work_dir": work}
        assert bundlekit.dedup(repo, against=address, **where).verdict == "pass"
        storage.upload("corpora/kept", {"b.jsonl": after.ljust(size)})
        assert found(bundlekit.dedup(repo, against=address, **where)) == [("a.py", "exact", "b.jsonl", 0)]
        assert len(logged(cluster.desk, "shard")) == 3
        assert bundlekit.index(address, tmp_path / "index", **where)
    assert found(bundlekit.dedup(repo, against=tmp_path / "index")) == [("a.py", "exact", "b.jsonl", 0)]
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("[wi]*/**/*") if path.is_file())
    assert stored and KEY.encode() not in stored and SECRET_KEY.encode() not in stored


@pytest.mark.parametrize("place", ["no-such-bucket", "no-such-bucket/a/", "corpora/read", "corpora/typo/"])
def test_nothing_there_is_wrong_usage(storage, repo, place):
    with pytest.raises(bundlekit.UsageError, match="no such bucket, prefix or file"):
        bundlekit.dedup(repo, against=f"s3://{place}")


def test_wrong_keys_are_no_pass_and_are_not_shown(storage, repo):
    report = bundlekit.dedup(
        repo, against=f"s3://{KEY}:wrong/password@corpora/ready?endpoint_override={storage.endpoint}"
    )
    assert (report.verdict, report.corpus.unread) == ("incomplete", ["s3://corpora/ready"])
    assert "refused" in said(report)
    assert not any(secret in str(report.to_json()) for secret in (KEY, "password"))


@pytest.mark.parametrize("how", ["killed", "frozen"])
def test_a_server_that_stops_midway_gives_incomplete(storage, repo, monkeypatch, how):
    monkeypatch.setattr(shards, "SHARD_SIZE", len(CLEAN))
    address = storage.upload("corpora/many", {f"{number:02}.jsonl": CLEAN for number in range(12)})
    assert bundlekit.dedup(repo, against=address).verdict == "pass"
    with storage.gateway() as (endpoint, process):
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
        if how == "frozen":
            monkeypatch.setattr(store, "TIMEOUT", 1.0)
            monkeypatch.setattr(retries, "WAITS", ())

        def stop(stage, done, total):
            if stage == "Scanning" and done:
                process.send_signal(signal.SIGKILL if how == "killed" else signal.SIGSTOP)

        report = bundlekit.dedup(repo, against=address, jobs=1, progress=stop)
        assert report.verdict == "incomplete"
        assert 0 < len(report.corpus.unread) < 12
        assert "stopped answering" in said(report) or how == "killed"
        retries.OUTAGES.clear()
        assert "cannot be listed" in said(bundlekit.dedup(repo, against=address))


def test_an_object_that_is_replaced_midway_is_unread(storage, repo):
    content = CLEAN * 30
    address, replaced = storage.upload("corpora/changing", {"a.jsonl": content}), []

    def replace(stage, done, total):
        if stage == "Scanning" and done and not replaced:
            replaced.append(storage.upload("corpora/changing", {"a.jsonl": content.replace(b"name", b"same")}))

    report = bundlekit.dedup(repo, against=address, jobs=1, progress=replace)
    assert (report.verdict, report.corpus.unread) == ("incomplete", ["a.jsonl"])
    assert "changed during the scan" in said(report)
