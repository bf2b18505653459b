"""`record` for a pack: each task is recorded by itself, and gets its own verdict."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from bundlekit._bundle.opening import Pack
from bundlekit._bundle.packs import PackSource
from bundlekit._bundle.spool import Source
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._gates.side_by_side import side_by_side
from bundlekit._gates.task_pool import TaskPool
from bundlekit._integrity.listing import MANIFEST, TASKS
from bundlekit._report.report import Assessment, BundleInfo, Report
from bundlekit._task.manifest import FIXED_GATES, PACK_FORMAT, manifest_fields
from bundlekit._util.limits import Limits
from bundlekit._verify.pack_report import for_each_task, pack_outcome


def record_pack(
    pack: Pack,
    parts: Sequence[Path],
    gates: list[str],
    record_one: Callable[[Path, Sequence[Source]], Report],
    pool: TaskPool,
    limits: Limits,
) -> Report:
    """`record_one` is given a task's folder and withheld parts, in one of several threads."""
    with PackSource([pack], limits, parts=parts, excluding=True) as source:
        parts_of = dict(source.map(lambda task: (task.name, task.parts)))
        folders = {name: pack.path / TASKS / name for name in parts_of}
        _require_known(gates, folders.values(), limits)
        done = pool.counter(len(folders))

        def one(name: str) -> Report:
            return done(record_one(folders[name], parts_of[name]))

        results, written = for_each_task("record", folders, one, partial(side_by_side, jobs=pool.width))
    fields = manifest_fields(pack.documents[MANIFEST], limits)
    own = Assessment("record", BundleInfo(fields["id"], PACK_FORMAT), [], list(source.findings), written=written)
    return pack_outcome(own, fields, results)


def _require_known(gates: list[str], folders: Iterable[Path], limits: Limits) -> None:
    unknown = set(gates) - set(FIXED_GATES)
    for folder in folders if unknown else ():
        with suppress(Refusal, OSError, TypeError, LookupError):
            unknown -= set(manifest_fields((folder / MANIFEST).read_bytes(), limits)["gates"])
    if unknown:
        raise UsageError(f"No task of the pack has a gate {min(unknown)!r}. Check its spelling.")
