"""`probe`: test a grader with cheats and mutants, before a model does."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from bundlekit._bundle.folders import unwrapped
from bundlekit._bundle.load import load
from bundlekit._bundle.opening import Pack, pack_in
from bundlekit._bundle.packs import PackSource
from bundlekit._bundle.request import Request
from bundlekit._bundle.spool import Source
from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import encodable
from bundlekit._gates.probing import MUTANTS, Probing
from bundlekit._gates.received import Outcome, outcome_of, run_received, under_policy, with_outcome
from bundlekit._gates.record import require_task
from bundlekit._gates.runner import CannotRun, RunOptions
from bundlekit._gates.side_by_side import side_by_side
from bundlekit._gates.task_pool import TaskPool
from bundlekit._html.page import page_at
from bundlekit._integrity.listing import MANIFEST, SIGNATURE, TASKS
from bundlekit._policy.attestation import attester
from bundlekit._policy.keyfiles import TrustFiles
from bundlekit._report.report import Assessment, BundleInfo, Report
from bundlekit._signers.signer import Passphrase
from bundlekit._task import qc_report
from bundlekit._task.manifest import PACK_FORMAT, manifest_fields, parse_task_manifest
from bundlekit._task.task import Task
from bundlekit._util.arguments import Paths, StrPath, existing, existing_parts, one_or_many
from bundlekit._util.concurrent_edits import locked
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._verify.pack_report import for_each_task, pack_outcome
from bundlekit._verify.verified import Terms, read_terms


@explaining_os_errors()
def probe(
    path: StrPath,
    *,
    trust: TrustFiles = None,
    timestamp_root: TrustFiles = None,
    policy: StrPath | None = None,
    with_parts: Paths = None,
    attestation: Paths = None,
    task: str | None = None,
    mutants: int = MUTANTS,
    runner: Literal["container", "host"] | None = None,
    sandbox: bool = True,
    network: bool = False,
    build_network: bool = False,
    image: StrPath | None = None,
    timeout: float | None = None,
    html: StrPath | None = None,
    attest: StrPath | None = None,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    timestamp: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    work_dir: StrPath | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Submit cheats and broken solutions to a task's grader, and check that an honest agent could score.

    This runs the task's code. A signed bundle must first verify with a trusted key. An unsigned folder is taken to be
    your own, and the result is also written into its qc-report.md.

    Args:
        path: The task or pack, as a folder or an archive.
        trust: Files of the public keys to trust.
        timestamp_root: PEM files of the timestamp authorities to trust.
        policy: The buyer's policy file.
        with_parts: Withheld parts, as archives or folders.
        attestation: Attestations to check, as in `verify`.
        task: In a pack, probe only this task.
        mutants: The most mutants to try for each task.
        runner: As in `replay`.
        sandbox: If false, the task's code runs on the host as you, and only cheats that stay in the repo are tried.
        network: Whether a task that asks for the network gets the host's.
        build_network: Whether the image's build may download, and the engine may pull its base.
        image: Saved images, to use in place of a build.
        timeout: The seconds allowed for each script. The default comes from task.toml.
        html: A file to write the report to, as a web page.
        attest: A file to write the report to, signed with `key`.
        key: The private key for `attest`.
        passphrase: The key's passphrase or PIN, or a function that returns it.
        timestamp: The address of an RFC 3161 authority, to stamp each signature.
        jobs: The cores to use. The default is all of them.
        scheduler: The address of a Dask scheduler, whose workers then run the tasks.
        work_dir: A folder in which each finished task's result is kept, so that a rerun skips it.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        The report, with each submission in `probes`. A pack gets a verdict for each task.

    Raises:
        UsageError: A path or the task does not exist, or an argument is invalid.
        BundlekitError: The sandbox cannot start, or a file cannot be read or written.
    """
    source, parts, trust = existing(path), existing_parts(with_parts), one_or_many(trust)
    request = Request(limits=limits or Limits(), progress=progress, parts=parts)
    if mutants < 0:
        raise UsageError(f"{mutants} mutants cannot be tried. Give 0 or more.")
    is_own = source.is_dir() and not (unwrapped(source) / SIGNATURE).exists()
    options = RunOptions(
        runner=runner,
        sandbox=sandbox,
        network=network,
        build_network=build_network,
        image=None if image is None else existing(image, "saved image").absolute(),
        timeout=timeout,
        is_received=not is_own,
    )
    terms = read_terms(trust, timestamp_root, policy, attestation, request.limits)
    inputs: list[StrPath] = [source, *parts, *trust, *terms.inputs]
    signer, page = attester("probe", attest, key, passphrase, timestamp, inputs), page_at(html, inputs)
    job = Probing(mutants, runner == "host")
    with TaskPool(options, [source, *parts], jobs, scheduler, work_dir, progress) as pool:
        if not is_own:
            report = run_received("probe", source, terms, request, task, job, pool).conclude()
        elif pack := pack_in(unwrapped(source), request.limits):
            report = _probe_own_pack(pack, terms, request, task, job, pool)
        else:
            report = _probe_own(source, terms, replace(request, progress=pool.progress), job, pool)
    return page.written(signer.signed(report, [report.bundle]))


def _probe_own(folder: Path, terms: Terms, request: Request, job: Probing, pool: TaskPool) -> Report:
    limits, report = request.limits, Assessment("probe", None, policy=terms.policy.info if terms.policy else None)
    with load(folder, limits, request.progress, parts=request.parts, in_pack=request.in_pack) as loaded:

        def run() -> Outcome:
            require_task(loaded, [], "grader")
            if absent := loaded.snapshot.absent:
                raise CannotRun(f"The withheld part {absent[0]} is not at hand.", "Give it with --with.")
            return pool.run(
                job, Task(loaded.snapshot, parse_task_manifest(loaded.fields), limits), folder, request.progress
            )

        outcome, report.bundle = under_policy(outcome_of("probe", run), terms), loaded.info
    with_outcome(report, outcome)
    # In a pack that is not signed yet, a task may be.
    if outcome.probes and loaded.manifest and not (folder / SIGNATURE).exists():
        path, withheld = folder / qc_report.QC_REPORT, loaded.manifest.withheld_folders()
        try:
            with locked(folder, request.progress):
                qc_report.write_probe_section(path, outcome.probes, outcome.findings, withheld)
            report.written = [encodable(str(path))]
        except Refusal as refusal:
            report.findings.append(refusal.finding)
        with load(folder, limits, None, parts=request.parts, in_pack=request.in_pack) as written:
            report.bundle = written.info
    return report.conclude()


def _probe_own_pack(
    pack: Pack, terms: Terms, request: Request, only: str | None, job: Probing, pool: TaskPool
) -> Report:
    parts = [each for each in request.parts if isinstance(each, Path)]
    with PackSource([pack], request.limits, parts=parts, excluding=True) as source:
        parts_of: dict[str, Sequence[Source]] = dict(source.map(lambda task: (task.name, task.parts)))
        if only is not None and only not in parts_of:
            raise UsageError(f"The pack has no task {only!r}. Check the name.")
        names = [only] if only else list(parts_of)
        done, reports = pool.counter(len(names)), dict[str, Report]()

        def one(name: str) -> Report:
            its = replace(request, parts=parts_of[name], in_pack=True, progress=None)
            reports[name] = _probe_own(pack.path / TASKS / name, terms, its, job, pool)
            return done(reports[name])

        results, written = for_each_task("probe", names, one, lambda work, items: side_by_side(work, items, pool.width))
    fields = manifest_fields(pack.documents[MANIFEST], request.limits)
    own = Assessment("probe", BundleInfo(fields["id"], PACK_FORMAT), [], list(source.findings), written=written)
    own.probes = [
        msgspec.structs.replace(each, task=name) for name in sorted(reports) for each in reports[name].probes or ()
    ]
    own.policy = terms.policy.info if terms.policy else None
    return pack_outcome(own, fields, results)
