"""Every cut and every changed byte gives a named refusal, or the very content that was signed."""

import io
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bundlekit
from bundlekit._findings.codes import CODES
from bundlekit._findings.errors import Refusal
from bundlekit._task.parquet import parquet_rows
from tests.dedup.samples import SECRET, parquet, write
from tests.support import tar_bytes, tree_of, zip_bytes
from tests.support.children import capped, in_child
from tests.support.jobs import write_job

ARCHIVES = {
    "tar.zst": lambda bundle: bundle.packed().read(),
    "tar": lambda bundle: tar_bytes(bundle.sealed().items()),
    "zip": lambda bundle: bundle.packed(".zip").read(),
}
TRACES = "trajectories/gold/traces.parquet"
ROWS = [{"conversations": [{"role": "user", "content": text}], "reward": 0.5} for text in "ab"]


def changed(data, offset, mask):
    return data[:offset] + bytes([data[offset] ^ mask]) + data[offset + 1 :]


def each_byte(data):
    """Nine is prime to the size of a block, so that each field of a header meets several masks."""
    return [(offset, (1 << offset % 9 & 0xFF) or 0xFF) for offset in range(len(data))]


def signed_tree(folder):
    """The signature's file does not sign itself: a key id in it is only a hint, and unknown fields are ignored."""
    return tree_of(folder) | {"PROVENANCE.sig": None}


@pytest.fixture(params=ARCHIVES)
def data(request, bundle):
    return ARCHIVES[request.param](bundle)


def test_cut_archive_is_refused_and_nothing_is_written(bundle, data, tmp_path, some):
    archive = bundle.archive(data)
    for size in some(range(len(data)), 10):
        archive.path.write_bytes(data[:size])
        allowed = [{"archive.truncated"}] + [{"archive.unrecognized"}] * (size < 512)
        assert archive.unpack(archive.path.with_name("out")).errors in allowed, size
        assert list(archive.path.parent.iterdir()) == [archive.path]


def test_changed_archive_is_refused_or_unpacks_to_the_signed_tree(bundle, data, some):
    archive, signed, passed = bundle.archive(data), signed_tree(bundle), 0
    for offset, mask in some(each_byte(data), 10):
        archive.path.write_bytes(changed(data, offset, mask))
        outcome = archive.unpack(out := archive.path.with_name(f"out-{passed}"))
        if outcome.verdict == "pass":
            passed += 1
            assert signed_tree(out) == signed, (offset, mask)
        else:
            assert outcome.errors and outcome.errors <= CODES.keys() and not out.exists(), (offset, mask)
    print(f"of which {passed} gave the signed tree")


@pytest.mark.parametrize("bits", [0o4000, 0o2000, 0o1000], ids=oct)
def test_special_mode_bits_are_ignored_and_never_written(bundle, bits):
    items = bundle.sealed().items()

    def bend(info):
        info.external_attr |= bits << 16

    (bundle / "bin/run.sh").chmod(bits | 0o755)
    for delivery in bundle, *map(bundle.archive, (tar_bytes(items, mode=bits | 0o755), zip_bytes(items, bend=bend))):
        written = delivery.unpacked()
        assert tree_of(written) == tree_of(bundle)
        assert not any(path.lstat().st_mode & bits for path in written.path.rglob("*"))


def test_changed_traces_never_end_the_process(some):
    class Task:
        limits = bundlekit.Limits()
        snapshot = property(lambda self: self)

        def __init__(self, content):
            self.open = lambda _: io.BytesIO(content)

    def is_refused(change):
        try:
            list(parquet_rows(Task(changed(data, *change)), TRACES))
        except Refusal as refusal:
            assert refusal.finding.code in ("traces.unreadable", "limit.exceeded"), change
            return True
        return False

    data = parquet(pa.Table.from_pylist(ROWS))
    changes = some([(offset, 1 << bit) for offset in range(len(data)) for bit in range(8)], 200)
    assert in_child(lambda: sum(map(is_refused, changes)), capped(2 << 30, 200))


def test_changed_corpus_never_ends_the_process(tmp_path, some):
    def verdict(change):
        write(tmp_path / "rows.parquet", changed(data, *change))
        return bundlekit.dedup(repo, against=tmp_path / "rows.parquet", jobs=1).verdict

    repo = write(tmp_path / "repo/a.py", SECRET).parent
    data = parquet({"text": [SECRET], "tags": [["a"]]}, write_statistics=False, store_schema=False)
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    changes = some([(offset, 1 << bit) for offset in range(footer, len(data)) for bit in range(8)], 10)
    assert {"incomplete"} <= in_child(lambda: set(map(verdict, changes)), capped(2 << 30, 200))


def test_footer_that_makes_pyarrow_abort_is_a_finding_of_each_command(task, tmp_path):
    """A column that the schema says is required comes with counts of nulls."""
    data = task.read(TRACES)
    optional = data.index(b"\x25\x02\x18\x06reward")
    task.write(TRACES, changed(data, optional + 1, 2)).sealed()
    assert not pq.read_metadata(task / TRACES).schema.column(13).max_definition_level
    commands = [
        task.lint,
        task.verify,
        partial(bundlekit.export, task, tmp_path / "out", trust=task.key.public, to="traces"),
    ]

    def run_all():
        for outcome in (command() for command in commands):
            findings = getattr(outcome, "report", outcome).findings
            assert ("traces.unreadable", TRACES) in {(each.code, each.path) for each in findings}
        return bundlekit.import_job(write_job(tmp_path / "job", task.path, (1,)), task).written

    assert in_child(run_all)
