"""What a scan costs on storage that fsspec reaches, and that it still notices a change."""

import itertools
import shutil
from collections import Counter
from types import SimpleNamespace

import pytest

import bundlekit
from tests.dedup.samples import SECRET, code, found, jsonl, parquet, rows_of, write

fsspec = pytest.importorskip("fsspec")

_NUMBERS = itertools.count()


@pytest.fixture
def storage(tmp_path):
    """A file system that keeps its listings and reads ahead, as fsspec's own classes do unless told otherwise."""
    state = SimpleNamespace(files={}, cost=Counter(), on_read=lambda: None, address=f"counted{next(_NUMBERS)}://set")

    class File(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            data = state.files[self.path][start:end]
            state.cost["bytes"] += len(data)
            state.on_read()
            return data

    class Counted(fsspec.AbstractFileSystem):
        protocol = state.address.partition(":")[0]

        def ls(self, path, detail=True, **_):
            if not path:
                return [{"name": "set", "type": "directory", "size": 0}]
            if path not in self.dircache:
                state.cost["listings"] += 1
                files = state.files.items()
                self.dircache[path] = [{"name": n, "type": "file", "size": len(c), "etag": hash(c)} for n, c in files]
            return self.dircache[path]

        def invalidate_cache(self, path=None):
            self.dircache.clear()

        def _open(self, path, **options):
            return File(self, path, **options)

    fsspec.register_implementation(Counted.protocol, Counted)
    state.repo = write(tmp_path / "repo/a.py", SECRET).parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bundlekit._util.workers._may_fork", lambda: False)  # The counts must stay in this process.
        yield state


@pytest.mark.parametrize("command", ["dedup", "index"])
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_many_shards_cost_one_listing_one_check_and_their_bytes(storage, tmp_path, command, suffix):
    for number in range(60):
        texts = [code(f"{number} {row}") for row in range(600 if number == 7 else 2)] + [SECRET] * (number == 59)
        content = jsonl(rows_of(*texts)) if suffix == "jsonl" else parquet({"text": texts}, compression="none")
        storage.files[f"set/{number}.{suffix}"] = content
    against = storage.address
    if command == "index":
        assert bundlekit.index(against, against := tmp_path / "index", jobs=2).verdict == "pass"
    assert found(bundlekit.dedup(storage.repo, against=against, jobs=2)) == [("a.py", "exact", f"59.{suffix}", 2)]
    assert storage.cost == {"listings": 2, "bytes": sum(map(len, storage.files.values()))}


@pytest.mark.parametrize("command", ["dedup", "index"])
@pytest.mark.parametrize("change", [bytes.upper, lambda rows: rows * 2, lambda rows: rows[:100], None])
def test_a_shard_that_changes_during_the_scan_is_unread(storage, tmp_path, command, change):
    rows = jsonl(rows_of(code(1), code(2)))
    storage.files = {"set/a.jsonl": rows, "set/b.jsonl": rows}
    later = {"set/a.jsonl": rows} | ({"set/b.jsonl": change(rows)} if change else {})
    storage.on_read = lambda: setattr(storage, "files", later)
    if command == "index":
        bundlekit.index(storage.address, tmp_path / "index")
    report = bundlekit.dedup(storage.repo, against=tmp_path / "index" if command == "index" else storage.address)
    assert (report.verdict, report.corpus.unread) == ("incomplete", ["b.jsonl"])


def test_an_index_is_the_same_without_room_for_copies(storage, tmp_path, monkeypatch):
    storage.files = {"set/a.jsonl": jsonl(rows_of(code(1), SECRET))}
    bundlekit.index(storage.address, tmp_path / "kept")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    bundlekit.index(storage.address, tmp_path / "fetched")
    assert len({(tmp_path / name / "bundlekit-index.json").read_bytes() for name in ("kept", "fetched")}) == 1
    assert storage.cost["bytes"] == 3 * len(storage.files["set/a.jsonl"])


def test_a_chain_of_file_systems_is_read(tmp_path):
    write(tmp_path / "corpus/a.jsonl", jsonl(rows_of(code(1), SECRET)))
    archive = shutil.make_archive(tmp_path / "corpus", "zip", tmp_path / "corpus")
    for address in (f"zip://::file://{archive}", f"simplecache::zip://a.jsonl::file://{archive}"):
        report = bundlekit.dedup(write(tmp_path / "repo/a.py", SECRET).parent, against=address)
        assert [(match.document.row, report.corpus.unread) for match in report.matches] == [(1, [])]
