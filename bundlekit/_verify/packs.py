"""Verifying and linting a pack: each task by itself, then the pack's own files, then the two together."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bundlekit._audit.traits import Traits, traits_of
from bundlekit._bundle.load import Loaded, load, loaded_from
from bundlekit._bundle.opening import Pack, receive
from bundlekit._bundle.packs import PackSource, TaskSource, listed_tasks
from bundlekit._bundle.request import Request
from bundlekit._bundle.spool import Source
from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.delivery_codes import PACK_TASK_MISSING, PROVENANCE_MISMATCH
from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import Finding, encodable
from bundlekit._integrity.envelope import parse_statement
from bundlekit._integrity.listing import MANIFEST, STATEMENT, TASKS
from bundlekit._integrity.snapshot import Store
from bundlekit._integrity.verify import Trust
from bundlekit._report.report import Assessment, BundleInfo, judged
from bundlekit._task.manifest import PACK_FORMAT
from bundlekit._util.limits import Limits
from bundlekit._verify.attestations import narrowed
from bundlekit._verify.lint import lint_loaded
from bundlekit._verify.pack_report import Holding, Interner, TaskResult, pack_report, result_of
from bundlekit._verify.verified import Terms, Verified, policy_of, verified


def _nothing(_name: str | None, _result: Verified) -> None:
    return None


@dataclass(frozen=True)
class PackCheck:
    """How to verify a pack. `use` is given each verified task by name, in a worker, and then the pack's own files."""

    command: str
    trust: Trust
    request: Request
    unaudited: str | None
    strict: bool
    use: Callable[[str | None, Verified], None] = _nothing
    only: frozenset[str] = frozenset()
    """If any, the tasks for `use`. The others are read only to compare these with."""

    def __call__(self, task: TaskSource) -> TaskResult:
        request = replace(self.request, in_pack=True, parts=task.parts)
        with verified(
            self.command, task.source, self.trust, request, unaudited=self.unaudited, strict=self.strict
        ) as result:
            is_wanted = not self.only or task.name in self.only
            if is_wanted and result.assessment.bundle and result.assessment.bundle.id == task.listed_id:
                self.use(task.name, result)
            loaded = None if self.unaudited else result.as_loaded()
            return task_result(task.name, result.assessment, traits_if_any(loaded) if loaded else None)


def open_pack(volumes: list[Pack], request: Request, scratch: Path | None = None) -> PackSource:
    parts = [part for part in request.parts if isinstance(part, Path)]
    return PackSource(
        volumes, request.limits, parts=parts, jobs=request.jobs, progress=request.progress, scratch=scratch
    )


def verify_pack(pack: PackSource, check: PackCheck, only: frozenset[str] = frozenset()) -> Assessment:
    """With `only`, the verdict is that of the pack's own files and those tasks, each judged as in the whole pack."""
    signed = pack.volumes[0].signed
    assert signed, "only a pack whose envelope holds is opened"
    if unknown := only.difference(listed_tasks(signed.listing)):
        raise UsageError(f"The pack has no task {min(unknown)!r}. `bundlekit verify --json` lists them.")
    check = replace(check, request=replace(check.request, jobs=1, progress=None, parts=()), only=only)
    if only and isinstance(check.trust, Terms):
        attestations = {name: narrowed(each, only) for name, each in check.trust.attestations.items()}
        check = replace(check, trust=replace(check.trust, attestations=attestations))
    results = pack.map(check, only if check.unaudited else None, Interner())
    [subject] = signed.statement.subject
    info = BundleInfo(subject.name, PACK_FORMAT, f"sha256:{subject.digest.sha256}")
    own, fields, findings = (
        Assessment(check.command, info, strict=check.strict),
        None,
        [*pack.findings, *_empty_volumes(pack)],
    )
    for source in _distinct(pack.own):
        request = replace(check.request, pack=True)
        with verified(
            check.command, source, check.trust, request, unaudited=check.unaudited, strict=check.strict
        ) as result:
            if own.verdict != "fail":
                own, fields = result.assessment, result.contents.fields if result.contents else None
            findings += result.assessment.findings
            if result.contents and result.assessment.bundle and result.assessment.bundle.id != info.id:
                findings.append(PROVENANCE_MISMATCH.at("", "The pack changed while it was being read."))
            check.use(None, result)
    checks = [each for each in own.checks if not (pack.findings and each.name == "container")]
    checks += [judged("container", pack.findings)] if pack.findings else []
    own.checks, own.findings = checks, findings
    volumes = signed.statement.predicate.volumes
    holding = Holding(listed_tasks(signed.listing), volumes, pack.names, whole=len(pack.own) == len(pack.volumes))
    return pack_report(
        own,
        fields,
        results,
        holding,
        audited=not check.unaudited,
        only=only,
        policy=policy_of(check.trust),
    )


def lint_pack(pack: PackSource, strict: bool) -> Assessment:
    results = pack.map(_TaskLint(pack.limits), None, Interner())
    fields: dict[str, Any] | None = None
    own = Assessment(
        "lint",
        BundleInfo(encodable(pack.volumes[0].path.name), PACK_FORMAT),
        [judged("container", pack.findings)],
        list(pack.findings),
        strict,
    )
    for source in pack.own:
        with closing(Store()) as store:
            received = receive(source, Request(limits=pack.limits, store=store, excluding=True, pack=True))
            loaded, _ = loaded_from(received, store, pack.limits)
            own, fields = lint_loaded(loaded, pack.limits, strict), loaded.fields
        own.add(pack.findings)
        own.bundle = BundleInfo(loaded.info.name, PACK_FORMAT)
    holding = Holding(None, _claimed_volumes(pack), pack.names, whole=bool(pack.own))
    return pack_report(own, fields, results, holding, audited=True)


def _claimed_volumes(pack: PackSource) -> list[list[str]] | None:
    """An archive may be one volume, whose splits name tasks that are elsewhere. A folder is taken to be whole."""
    [found] = pack.volumes
    with suppress(Refusal):
        if found.prefix is not None and STATEMENT in found.documents:
            return parse_statement(found.documents[STATEMENT], pack.limits).predicate.volumes
    return None


def _distinct(sources: list[Source]) -> list[Source]:
    return list({id(source): source for source in sources}.values())


@dataclass(frozen=True)
class _TaskLint:
    limits: Limits

    def __call__(self, task: TaskSource) -> TaskResult:
        with load(task.source, self.limits, parts=task.parts, in_pack=True) as loaded:
            return task_result(task.name, lint_loaded(loaded, self.limits, False), traits_if_any(loaded))


def task_result(name: str, assessment: Assessment, traits: Traits | None) -> TaskResult:
    if assessment.bundle and assessment.bundle.format == PACK_FORMAT:
        assessment.findings.append(LAYOUT_INVALID.at(MANIFEST, "A pack cannot hold a pack.", "Move its tasks up."))
    return result_of(name, assessment, traits)


def traits_if_any(loaded: Loaded) -> Traits | None:
    return traits_of(loaded) if loaded.whole and loaded.manifest else None


def _empty_volumes(pack: PackSource) -> list[Finding]:
    """Among other volumes, one that has lost all its tasks would pass for one that was not given."""
    return [PACK_TASK_MISSING.at(TASKS, f"{path.name} holds none of the pack's tasks.") for path in pack.empty_volumes]
