"""`accept`: from a delivery to training data and a signed decision."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from bundlekit._accept import store
from bundlekit._accept.cases import Case
from bundlekit._accept.decision import report_of
from bundlekit._accept.history import compare_with_ledger, counted_before, write_decision
from bundlekit._accept.notice import notice_of
from bundlekit._accept.overrides import read_overrides
from bundlekit._accept.stages import Delivery, RunStages, add_scan, run_open_cases, stage_forced_cases, verify_all
from bundlekit._accept.staging import Stager
from bundlekit._bundle.request import Request
from bundlekit._corpus.model import Document
from bundlekit._dedup.dedup import dedup
from bundlekit._dedup.deliveries import corpus_place
from bundlekit._findings.content_codes import ACCEPT_NOT_EXPORTED, PROBE_MUTANT_SURVIVED
from bundlekit._findings.errors import UsageError, explaining_os_errors
from bundlekit._findings.findings import encodable
from bundlekit._gates.probing import MUTANTS, Probing
from bundlekit._gates.received import Outcome
from bundlekit._gates.rerun import Rerun
from bundlekit._gates.runner import RunOptions
from bundlekit._gates.task_pool import TaskPool
from bundlekit._harbor.export_images import ImageNames, attested_images, pins_of
from bundlekit._html.decision import buyers_page, vendors_page
from bundlekit._policy.attestation import Attester
from bundlekit._policy.keyfiles import TrustFiles, signing_time
from bundlekit._report.report import Report
from bundlekit._report.sections import Decision, OverrideUse
from bundlekit._signers.signer import Passphrase, require_key_for, signing_key
from bundlekit._util.arguments import Paths, StrPath, as_path, existing, existing_parts, one_or_many, without_checksums
from bundlekit._util.files import encode_struct, staged_folder
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.workers import job_count
from bundlekit._verify.verified import Terms, read_terms

SkippedStage = Literal["dedup", "replay", "probe"]

_STAGES = ("dedup", "replay", "probe")
_OUTPUTS = ("decision.json", "decision.att", "report.html", "notice.html", "notice.json", "accepted", "traces")


@explaining_os_errors()
def accept(
    path: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    ledger: StrPath,
    trust: TrustFiles = None,
    timestamp_root: TrustFiles = None,
    against: StrPath | Iterable[StrPath | Document] | None = None,
    policy: StrPath | None = None,
    with_parts: Paths = None,
    attestation: Paths = None,
    overrides: StrPath | None = None,
    skip: SkippedStage | Iterable[SkippedStage] = (),
    mutants: int | None = None,
    runner: Literal["container", "host"] | None = None,
    sandbox: bool = True,
    network: bool = False,
    build_network: bool = False,
    image: StrPath | None = None,
    image_name: str | None = None,
    timeout: float | None = None,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    timestamp: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    work_dir: StrPath | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Decide on each task of a delivery, note that in a ledger, and write the accepted ones ready to train on.

    It runs `verify`, a comparison with the ledger, `dedup`, `replay` and `probe`, and so the tasks' code.

    Args:
        path: A task, a pack, its volumes, or several of these from one vendor.
        output: The folder for the decision, the pages, the tasks and their traces. It must be new or empty, or hold
            an earlier decision on the same delivery.
        ledger: The ledger's file. It is made if it is absent.
        trust: Files of the public keys to trust.
        timestamp_root: PEM files of the timestamp authorities to trust.
        against: Your corpora and indexes, as in `dedup`.
        policy: The buyer's policy file.
        with_parts: Withheld parts, as archives or folders.
        attestation: Attestations to check, as in `verify`.
        overrides: A TOML or CSV file that accepts or rejects named tasks.
        skip: The stages to leave out. The ledger is always consulted.
        mutants: The most mutants to try. The default is none, unless the policy makes a survivor an error.
        runner: "host" runs the tasks with this host's programs. By default, a task that gets no container is undecided.
        sandbox: If false, with the host runner, the tasks' code runs with your own files and network.
        network: Whether a task that asks for the network gets the host's.
        build_network: Whether an image's build may download, and the engine may pull its base.
        image: The vendor's saved images, to use in place of builds. The exported tasks are pinned to them.
        image_name: A template for each exported task's `docker_image`, as in `export`.
        timeout: The seconds allowed for each script. The default comes from task.toml.
        key: Your private key, to sign the decision with.
        passphrase: The key's passphrase or PIN, or a function that returns it.
        timestamp: The address of an RFC 3161 authority, to stamp each signature.
        jobs: The cores to use. The default is all of them.
        scheduler: The address of a Dask scheduler, whose workers then scan and run the tasks.
        work_dir: A folder in which finished work is kept, so that a rerun skips it.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        The decision. Each of `tasks` has an `outcome`, and only an `accepted` one is payable.

    Raises:
        UsageError: An argument is wrong, or the overrides name a task that is not in the delivery.
        BundlekitError: The ledger or another file cannot be read or written. The ledger is then as it was.
    """
    paths = list(dict.fromkeys(without_checksums([existing(each) for each in one_or_many(path)])))
    skipped, limits = _skipped(skip, against), limits or Limits()
    request = Request(limits=limits, jobs=job_count(jobs), progress=progress, parts=existing_parts(with_parts))
    terms = read_terms(trust, timestamp_root, policy, attestation, limits)
    if not (paths and terms.keys):
        raise UsageError("Give a delivery, and the vendor's public key with --trust or in a policy.")
    folder, ledger_file = Path(os.path.realpath(as_path(output))), as_path(ledger)
    _require_places(folder, ledger_file, paths, work_dir)
    wishes = {} if overrides is None else read_overrides(existing(overrides, "overrides file"))
    signer, now = None if key is None else signing_key(key, passphrase, timestamp).tried_out(), signing_time()
    if not signer:
        require_key_for(timestamp, "--key")
    saved = None if image is None else existing(image, "saved image").absolute()
    options = RunOptions(
        runner=runner or "container",
        sandbox=sandbox,
        network=network,
        build_network=build_network,
        image=saved,
        timeout=timeout,
    )
    job = _job(skipped, terms, mutants, allows_host=runner == "host")
    names = ImageNames(image_name, pins_of(attested_images(terms.attestations.values())))
    places = against if isinstance(against, list | tuple) else [against]
    terms_used = {
        "skipped": skipped,
        "runner": "host" if options.wants_host else "container",
        "policy": terms.policy and terms.policy.info.sha256,
        "mutants": mutants,
        "inputs": _digest_of_names([*places, *terms.attestations, *request.parts, saved]),
    }
    scans, runs = (None if work_dir is None else as_path(work_dir) / name for name in ("dedup", "runs"))
    with ExitStack() as stack:
        books = stack.enter_context(store.opened(ledger_file, create=True))
        root = stack.enter_context(_replacing(folder))
        (work := root / ".work").mkdir()
        stager = Stager(work, limits, names, exports_at_once=job is None)
        deliveries = verify_all(paths, terms, request, stager)
        cases = _cases(deliveries, folder)
        unknown = wishes.keys() - {case.name.lower() for case in cases}
        if unknown and all(each.report.signers for each in deliveries):
            task = wishes[min(unknown)].task
            raise UsageError(f"{overrides}: the delivery has no task {task!r}. Correct or remove that line.")
        for case in cases:
            case.override = wishes.get(case.name.lower())
        pool = stack.enter_context(TaskPool(options, paths, jobs, scheduler if job else None, runs, progress))
        with books.transaction():
            counted = counted_before(books, cases, terms_used)
        for delivery in deliveries:
            stage_forced_cases(delivery, terms, request, pool, stager, None)
        comparable = [case for case in cases if case.sketch and case.is_authentic]
        with books.transaction():
            compare_with_ledger(books, comparable, as_first_decided=True)
            seen = books.next_task()
        reached = {"verify": {case.name for case in cases}, "ledger": {case.name for case in comparable}}
        scan = partial(
            dedup, against=against or (), with_parts=with_parts, policy=policy, jobs=jobs, scheduler=scheduler
        )
        outcomes: dict[str, Outcome] = {}
        for number, delivery in enumerate(deliveries):
            if "dedup" not in skipped:
                reached.setdefault("dedup", set()).update(case.name for case in delivery.cases if case.is_open)
                add_scan(
                    delivery, partial(scan, work_dir=scans and scans / str(number), limits=limits, progress=progress)
                )
            if job:
                outcomes |= run_open_cases(delivery, terms, request, job, pool, stager)
            stage_forced_cases(delivery, terms, request, pool, stager, outcomes)
        reached["replay"] = set(outcomes)
        reached["probe"] = {name for name, each in outcomes.items() if each.probes or "replay" in skipped}
        uses = [
            OverrideUse(c.name, "accept" if c.override.accepts else "reject", c.override.reason, c.override.note)
            for c in cases
            if c.override
        ]
        decision = Decision(skipped, "host" if options.wants_host else "container", uses)
        with books.transaction():
            _settle(books, cases, stager, seen)
            withdrawn = [case for case in counted if case.outcome == "rejected" and case.is_authentic]
            if any(case.outcome == "undecided" for case in counted) and any(folder.glob("accepted/*")):
                raise UsageError(
                    f"{output}: tasks that it holds would now be undecided, and lost. Choose a new folder."
                )
            report = report_of(deliveries, decision, reached, outcomes, len(withdrawn))
            stager.deliver([case for case in cases if case.outcome == "accepted"], report, root, request.jobs, progress)
            Attester(root / "decision.att", signer).signed(report, [each.report.bundle for each in deliveries])
            _write_documents(root, report, cases, now, os.fspath(output))
            reasons = [(each.task, each.decision, each.reason) for each in uses]
            write_decision(books, cases, msgspec.json.encode(terms_used | {"overrides": reasons}), now)
    return report


def _skipped(skip: str | Iterable[str], against: object) -> list[str]:
    given = {skip} if isinstance(skip, str) else set(skip)
    if unknown := given.difference(_STAGES):
        raise UsageError(f"There is no stage {min(unknown)!r} to skip. Choose from {', '.join(_STAGES)}.")
    if "dedup" not in given and (against is None or against == [] or against == ()):
        raise UsageError("Give your training data with --against, or --skip dedup to compare with none.")
    for place in against if isinstance(against, list | tuple) else [against]:
        if isinstance(place, str | os.PathLike):
            corpus_place(place)
    if not isinstance(against, os.PathLike | Iterable | None) or isinstance(against, bytes):
        raise UsageError("`against` takes a path, or several paths or documents.")
    return [stage for stage in _STAGES if stage in given]


def _digest_of_names(inputs: Iterable[object]) -> str:
    """An address may hold a secret."""
    names = (os.path.abspath(each) if isinstance(each, str | os.PathLike) else repr(each) for each in inputs if each)
    return hashlib.sha256(os.fsencode("\0".join(sorted(names)))).hexdigest()


def _job(skipped: list[str], terms: Terms, mutants: int | None, *, allows_host: bool) -> RunStages | None:
    severities = terms.policy.fields.severity if terms.policy else {}
    if mutants is None:
        mutants = MUTANTS if severities.get(PROBE_MUTANT_SURVIVED.code) == "error" else 0
    replay = None if "replay" in skipped else Rerun(None, allows_host)
    probe = None if "probe" in skipped else Probing(max(0, mutants), allows_host)
    waived = frozenset(code for code, severity in severities.items() if severity != "error")
    return RunStages(replay, probe, waived) if replay or probe else None


def _require_places(folder: Path, ledger: Path, paths: Sequence[Path], work_dir: StrPath | None) -> None:
    kept = [ledger, *([] if work_dir is None else [as_path(work_dir)])]
    for inner, outer in [
        *((each, folder) for each in (*kept, *paths)),
        *((each, p) for each in (ledger, folder) for p in paths),
    ]:
        if inner.resolve().is_relative_to(outer.resolve()):
            raise UsageError(f"{inner} lies in {outer}. Keep the delivery, the ledger and the output apart.")
    if folder.exists() and not (folder.is_dir() and set(os.listdir(folder)) <= set(_OUTPUTS)):
        raise UsageError(f"{folder}: this exists and holds other things than a decision. Choose a new folder.")


def _cases(deliveries: Sequence[Delivery], folder: Path) -> list[Case]:
    cases = [case for each in deliveries for case in each.cases]
    if len({case.name.lower() for case in cases}) < len(cases):
        raise UsageError("Two of these deliveries have a task of one name. Accept each by itself, the earlier first.")
    if len({case.sender.keys for case in cases if case.sender.keys}) > 1:
        raise UsageError("These deliveries have different signers, and one notice is written. Accept each by itself.")
    if folder.exists() and any(folder.iterdir()):
        earlier = None
        with suppress(OSError, msgspec.DecodeError):
            earlier = msgspec.json.decode((folder / "decision.json").read_bytes(), type=Report).tasks
        if {(task.name, task.id) for task in earlier or ()} != {(case.name, case.id) for case in cases}:
            raise UsageError(f"{folder}: this holds the decision on another delivery. Choose a new folder.")
    return cases


@contextmanager
def _replacing(folder: Path) -> Iterator[Path]:
    """As `staged_folder`, where an earlier decision stays in place until the new one is whole."""
    with ExitStack() as afterwards, staged_folder(folder) as root:
        yield root
        if folder.exists() and any(folder.iterdir()):
            earlier = folder.rename(root.with_suffix(".old"))
            afterwards.callback(shutil.rmtree, earlier, ignore_errors=True)


def _settle(books: store.Ledger, cases: Sequence[Case], stager: Stager, seen: int) -> None:
    """The last word, while no other run can write: on what is about to be counted for the first time."""
    known = {sender: found for sender in {case.sender for case in cases} if (found := books.delivery(sender))}
    counted = {sender: books.accepted_from(number) for sender, (number, _) in known.items()}
    fresh, has_grown = [], books.next_task() > seen
    for case in (each for each in cases if each.outcome == "accepted"):
        if not (case.sketch and stager.receipt(case)):
            case.add("buyer", [ACCEPT_NOT_EXPORTED.at("", "It is no task that can be exported.")])
        elif case.name not in counted.get(case.sender, ()) and (case.sender in known or has_grown):
            fresh.append(case)
    compare_with_ledger(books, fresh, as_first_decided=False)


def _write_documents(root: Path, report: Report, cases: Sequence[Case], now: str, output: str) -> None:
    # What no trusted key signed may be another vendor's.
    notice = notice_of([case for case in cases if case.sender.keys] or cases)
    (root / "notice.json").write_bytes(encode_struct(notice))
    (root / "notice.html").write_bytes(vendors_page(notice, now).encode())
    (root / "report.html").write_bytes(buyers_page(report, now).encode())
    names = [name for name in _OUTPUTS if name == "decision.json" or (root / name).exists()]
    report.written = [encodable(os.path.join(output, name)) for name in names]
    (root / "decision.json").write_bytes(encode_struct(report))
