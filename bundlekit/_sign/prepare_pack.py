"""Check and sign each task of a pack, then the pack itself. Results wait on disk, so any number of tasks fit."""

import os
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Self

from bundlekit._audit.traits import Traits
from bundlekit._audit.withheld_in_pack import PackSecrets, TaskSecrets, secrets_of
from bundlekit._audit.withheld_leaks import also_withheld
from bundlekit._bundle.folders import manifest_if_any
from bundlekit._bundle.load import Loaded
from bundlekit._bundle.opening import Pack
from bundlekit._bundle.packs import PackSource, TaskSource, listed_tasks
from bundlekit._bundle.request import Request
from bundlekit._bundle.withholding import parts_for_task
from bundlekit._bundle.writer import ArchiveContents
from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.errors import UsageError
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import TASKS
from bundlekit._integrity.parts import part_holding
from bundlekit._report.report import Assessment
from bundlekit._sign.sign import Prepared, Signing, prepare_signed, prepare_signing
from bundlekit._task.globs import excluder
from bundlekit._util.files import Staging
from bundlekit._util.progress import COUNTING_TASKS, Progress
from bundlekit._util.workers import parallel_map
from bundlekit._verify.pack_report import Holding, Interner, TaskResult, pack_report
from bundlekit._verify.packs import task_result, traits_if_any

Cut = Callable[["PreparedPack"], list[list[str]]]

_MAX_SYNCED_SINGLY = 64
_BATCH = 64
_SMALL_TASK = 64 << 10


@dataclass(frozen=True)
class _TaskSummary:
    repo: str
    size: int
    withholds: bool
    changed: bool
    also_withheld: tuple[str, ...]


@dataclass(frozen=True)
class _TaskPreparation:
    signing: Signing | None
    lint: bool
    request: Request
    pack_excludes: Sequence[str]
    archiving: bool

    def __call__(self, task: TaskSource) -> tuple[TaskResult, _TaskSummary | None, bytes, TaskSecrets | None]:
        """The contents come pickled: the one process that takes every worker's results has no use for it yet."""
        assert isinstance(task.source, os.PathLike), "only a folder is signed or packed"
        if self.signing:
            signing = replace(self.signing, withhold=parts_for_task(self.signing.withhold, task.name))
            prepared = prepare_signing("sign", task.source, signing, self.request, inspect=self._inspect)
        else:
            prepared = prepare_signed(task.source, self.lint, self.request, self._inspect)
        repo, traits, secrets = prepared.extra or ("", None, None)
        if not (packable := prepared.packable):
            return task_result(task.name, prepared.report, traits), None, b"", None
        if self.pack_excludes:
            prepared.report.findings += _not_excluded(task.name, packable, tuple(self.pack_excludes))
        if self.archiving and packable.size() <= _SMALL_TASK:
            # Its files are in the page cache now. Once all the others are read, each would cost a trip to the disk.
            packable.read_into_memory()
        summary = _TaskSummary(
            repo,
            packable.size(),
            bool(packable.withheld),
            bool(packable.changed or packable.obsolete),
            tuple(prepared.also_withheld),
        )
        return task_result(task.name, prepared.report, traits), summary, pickle.dumps(packable), secrets

    def _inspect(self, loaded: Loaded) -> tuple[str, Traits | None, TaskSecrets | None]:
        repo = (loaded.manifest.source.name if loaded.manifest else None) or ""
        return repo, traits_if_any(loaded) if self.lint else None, secrets_of(loaded, self.request.limits)


class PreparedPack:
    """After `prepare`, unless that failed: the pack's `own` files, and its `tasks` in packing order."""

    def __init__(self, found: Pack, request: Request) -> None:
        self._found, self._request = found, request
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        self.tasks: dict[str, _TaskSummary] = {}
        self.own: ArchiveContents | None = None
        self._secrets = PackSecrets(request.limits)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._spool.close()

    def packable(self, name: str) -> ArchiveContents:
        packable: ArchiveContents = pickle.loads(self._pickled(name))
        return packable

    def prepare(self, command: str, signing: Signing | None, lint: bool, cut: Cut | None = None) -> Assessment:
        found, request = self._found, self._request
        manifest = manifest_if_any(found.documents, request.limits)
        wanted = [_relative_to_task(folder) for folder in signing.withhold] if signing else []
        for_tasks = (
            replace(
                signing,
                key=None,
                withhold=[*wanted, *map(_relative_to_task, manifest.withheld_folders() if manifest else ())],
            )
            if signing
            else None
        )
        per_task, exclude = replace(request, jobs=1, progress=None, in_pack=True), manifest.exclude if manifest else ()
        preparation = _TaskPreparation(for_tasks, lint, per_task, exclude if signing else (), command == "pack")
        results, withheld = self._prepare_tasks(preparation, signing)
        sound = len(self.tasks) == len(results)
        for folder in for_tasks.withhold if for_tasks and sound else ():
            if folder not in withheld:
                raise UsageError(f"No task has a folder {folder} to withhold. Give it relative to a task: env/tests.")

        own_request = replace(request, pack=True, hash_later=False)
        if signing:
            tasks = {each.name: each.id for each in results if each.id}
            signing = replace(signing, withhold=[folder for folder in wanted if not folder.startswith(f"{TASKS}/")])

            def prepare_own(volumes: list[list[str]] | None = None) -> Prepared:
                return prepare_signing(
                    command, found.path, signing, own_request, inspect=_fields, tasks=tasks, volumes=volumes
                )

            own = prepare_own()
        else:
            own = prepare_signed(found.path, lint, own_request, _fields)
        self.own = own.packable
        if own.packable and not self._secrets.is_empty:
            own.report.findings += self._secrets.leaks_in(None, own.packable)
            for name in self.tasks:
                own.report.findings += self._secrets.leaks_in(name, self.packable(name))
        signed, present = found.signed, {each.name for each in results}
        holding = Holding(None, None, present)
        if signed:
            holding = Holding(listed_tasks(signed.listing), signed.statement.predicate.volumes, present)
        report = pack_report(own.report, own.extra, results, holding, audited=lint)
        if report.verdict != "fail":
            report.checks += also_withheld({folder for each in self.tasks.values() for folder in each.also_withheld})
        if signing and cut and report.verdict != "fail":
            own = prepare_own(cut(self))
            self.own = own.packable
            report.add([each for each in own.report.findings if each not in report.findings])
        return report

    def write_envelopes(self, progress: Progress | None) -> None:
        """Sign the tasks that need it, each whole or not at all."""
        many = sum(summary.changed for summary in self.tasks.values()) > _MAX_SYNCED_SINGLY and hasattr(os, "sync")
        names, done = sorted(self.tasks), 0
        batches = (list(map(self._pickled, names[at : at + _BATCH])) for at in range(0, len(names), _BATCH))
        work = partial(_write_envelopes, durable=not many)
        for count in parallel_map(work, batches, self._request.jobs, processes=True, ahead=2):
            done += count
            if progress:
                progress(COUNTING_TASKS, done, len(names))
        if many:
            os.sync()

    def _pickled(self, name: str) -> bytes:
        offset, length = self._places[name]
        self._spool.seek(offset)
        return self._spool.read(length)

    def _prepare_tasks(
        self, preparation: _TaskPreparation, signing: Signing | None
    ) -> tuple[list[TaskResult], set[str]]:
        request, results, tasks, interned, withheld = self._request, [], {}, Interner(), set[str]()
        with PackSource(
            [self._found], request.limits, jobs=request.jobs, progress=request.progress, excluding=True
        ) as pack:
            for result, summary, pickled, secrets in pack.results(preparation):
                results.append(interned(result))
                if secrets:
                    self._secrets.add(result.name, secrets)
                if summary:
                    tasks[result.name] = summary
                    # Once a task has failed, nothing will be written, and a signature may be slow or cost money.
                    if signing and summary.changed and len(tasks) == len(results):
                        signing.sign(packable := pickle.loads(pickled), request.limits)
                        pickled = pickle.dumps(packable)
                    self._places[result.name] = self._spool.tell(), self._spool.write(pickled)
                    withheld.update(_withheld_folders(result, preparation.signing))
        self.tasks = dict(sorted(tasks.items(), key=lambda task: (task[1].repo, task[0])))
        return results, withheld


def _write_envelopes(pickled: list[bytes], *, durable: bool) -> int:
    packables: list[ArchiveContents] = list(map(pickle.loads, pickled))
    for packable in packables:
        with Staging(durable=durable) as staging:
            packable.stage(staging)
            staging.commit()
        packable.drop_obsolete()
    return len(packables)


def _not_excluded(name: str, packable: ArchiveContents, patterns: tuple[str, ...]) -> Iterator[Finding]:
    """A task's id depends on the task alone, so the pack's patterns stop at its folder. That must be no surprise."""
    matches = _matcher(patterns)
    for entry in (*packable.public, *packable.withheld):
        if matches(f"{TASKS}/{name}/{entry.path}"):
            message = "It will ship: the pack's `exclude` matches it, but does not reach inside a task."
            hint = "Add the pattern to the task's own `exclude`."
            yield LAYOUT_INVALID.at(entry.path, message, hint, severity="warning")


@lru_cache(maxsize=1)
def _matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    return excluder(list(patterns))


def _fields(loaded: Loaded) -> dict[str, Any]:
    return loaded.fields


def _relative_to_task(folder: str) -> str:
    return folder.removeprefix(f"{TASKS}/*/")


def _withheld_folders(result: TaskResult, signing: Signing | None) -> Iterator[str]:
    """Which of the folders that were asked for this task really withholds, whether or not they are at hand."""
    parts = [part.casefold() for part in result.withheld]
    for folder in signing.withhold if signing else ():
        if any(part_holding(own.casefold(), parts) for own in parts_for_task([folder], result.name)):
            yield folder
