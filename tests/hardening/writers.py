"""Each command that writes, with earlier work in its way that must come to no harm."""

import os
import random
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import bundlekit
from bundlekit._util.files import STAGING_NAME
from tests.dedup.samples import code, jsonl, rows_of, write
from tests.gates.graded import Graded
from tests.support import Bundle, tree_of
from tests.support.jobs import write_job
from tests.support.packs import Pack, small_task
from tests.support.tasks import TaskBundle


class Writer(NamedTuple):
    """All that it reads and writes lies in one folder, which each function is given."""

    run: Callable
    judge: Callable
    """A report on the output, as its next user would ask for."""
    judged: str
    """What a pass from `judge` speaks for."""
    source: str
    """A folder that `run` must read."""
    is_new_folder: bool = False


def _changed_since_signing(root, key, **options):
    bundle = Bundle.example(root / "b", key).write("noise", random.Random(0).randbytes(20_000))
    bundle.write("private/answers", "The answers, which come later.\n").sealed(**options)
    return bundle.write("README.md", "# Changed\n")


def _verifying(name, key, **options):
    return lambda root: bundlekit.verify(root / name, trust=key.public, jobs=1, **options)


def sign(root, key):
    _changed_since_signing(root, key)
    return Writer(lambda root: bundlekit.sign(root / "b", key=key.private), _verifying("b", key), "b", "b/docs")


def sign_withholding(root, key):
    """This rewrites the manifest."""
    _changed_since_signing(root, key)

    def run(root):
        return bundlekit.sign(root / "b", key=key.private, withhold="private")

    return Writer(run, _verifying("b", key), "b", "b/private")


def sign_pack(root, key):
    Pack.example(root / "b", key)

    def run(root):
        return bundlekit.sign(root / "b", key=key.private, lint=False, jobs=1)

    return Writer(run, _verifying("b", key, integrity_only=True), "b", "b/tasks/task-003/env")


def pack(root, key, name="b.tar.zst"):
    assert _changed_since_signing(root, key).pack(root / name).verdict == "pass"
    write(root / "b/README.md", "# Changed again\n")

    def run(root):
        return bundlekit.pack(root / "b", root / name, key=key.private)

    return Writer(run, _verifying(name, key), name, "b/docs")


def pack_zip(root, key):
    return pack(root, key, "b.zip")


def unpack(root, key):
    _changed_since_signing(root, key).sealed()

    def run(root):
        return bundlekit.unpack(root / "b", root / "out", trust=key.public)

    return Writer(run, _verifying("out", key), "out", "b/docs", is_new_folder=True)


def export(root, key, to="harbor"):
    (small_task if to == "harbor" else TaskBundle.example)(root / "b", key).sealed()

    def run(root):
        return bundlekit.export(root / "b", root / "out", trust=key.public, to=to, jobs=1)

    return Writer(run, lambda root: (root / "out").exists(), "out", "b/env/tests", is_new_folder=True)


def export_traces(root, key):
    return export(root, key, "traces")


def record(root, key):
    task = Graded.example(root / "b", key).write("env/tests/test.sh", "bash /tests/run.sh\n").recorded()
    task.write("qc-report.md", b"The vendor's own words.\n\n" + task.read("qc-report.md"))
    task.grading(before="echo A later grader").declare(gates={"oracle": "oracle"}).remove("reproduction-kit.md")

    def run(root):
        return bundlekit.record(root / "b", sandbox=False)

    return Writer(run, lambda root: bundlekit.lint(root / "b"), "b/qa-evidence", "b/env/tests")


def import_job(root, key):
    """The second job joins the first one's run, whose folder is then renamed."""
    task = small_task(root / "b", key).remove("qa-evidence")
    assert bundlekit.import_job(write_job(root / "first", task.path, (1, 0.5)), task.path)
    write_job(root / "job", task.path, (0.5,))
    shutil.rmtree(root / "first")

    def run(root):
        return bundlekit.import_job(root / "job", root / "b")

    return Writer(run, lambda root: bundlekit.lint(root / "b"), "b", "job/trial-a/verifier")


def index(root, key, is_update=False):
    write(root / "repo/a.py", code("not in the corpus"))
    write(root / "corpus/old.jsonl", jsonl(rows_of(code(1), code(2))))

    def run(root):
        return bundlekit.index(root / "corpus", root / "out", jobs=1)

    assert not is_update or run(root)
    write(root / "corpus/new/rows.jsonl", jsonl(rows_of(code(3), code(4))))

    def judge(root):
        return bundlekit.dedup(root / "repo", against=root / "out", jobs=1)

    return Writer(run, judge, "out/bundlekit-index.json", "corpus/new")


def index_update(root, key):
    return index(root, key, is_update=True)


WRITERS = [sign_withholding, pack, unpack, import_job, index_update]
MORE_WRITERS = [sign, sign_pack, pack_zip, export, export_traces, record, index]


def is_staged(name):
    return any(map(STAGING_NAME.fullmatch, name.split("/")))


class Scene:
    """A writer's folder, with how it is before and after a run that nothing disturbs."""

    def __init__(self, folder, key, prepare):
        self.root, self._saved = folder / "work", folder / "saved"
        self.root.mkdir()
        self.writer = prepare(self.root, key)
        shutil.copytree(self.root, self._saved, symlinks=True)
        self.before = tree_of(self.root)
        self.report = self.run()
        assert self.report and self.passes(), self.writer.judge(self.root).findings
        self.after = tree_of(self.root)
        assert self._judged(self.before) != self._judged(self.after)
        self.reset()

    def reset(self):
        for child in self.root.iterdir():
            shutil.rmtree(child) if child.is_dir() else child.unlink()
        shutil.copytree(self._saved, self.root, symlinks=True, dirs_exist_ok=True)

    def run(self):
        return self.writer.run(self.root)

    def passes(self):
        try:
            return bool(self.writer.judge(self.root))
        except bundlekit.UsageError:
            return False

    def check_recovery(self):
        """Whatever befell the last run: nothing is lost, nothing partial passes, and a rerun completes."""
        now = tree_of(self.root)
        visible = {name: entry for name, entry in now.items() if not is_staged(name)}
        # An import that is due keeps the task's earlier folders aside, and bars signing until it is completed.
        is_due = any(name.endswith(".tmp/due") for name in now)
        for name in self.before.keys() & self.after.keys():
            kept = (self.before[name], self.after[name])
            assert visible.get(name) in kept or (is_due and self.before[name] in now.values()), f"{name} is lost"
        if self.passes():
            assert self._judged(visible) in map(self._judged, (self.before, self.after)), "a partial result passes"
        if not (self.writer.is_new_folder and os.path.exists(self.root / self.writer.judged)):
            assert (report := self.run()), report.findings
        assert self.passes()
        assert (final := tree_of(self.root)) == self.after, sorted(dict(final.items() ^ self.after.items()))

    def _judged(self, tree):
        return {name: entry for name, entry in tree.items() if Path(name).is_relative_to(self.writer.judged)}
