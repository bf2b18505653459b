"""`replay`: verify a task or a pack, run its gates again, and compare with its evidence."""

from typing import Literal

from bundlekit._bundle.request import Request
from bundlekit._findings.errors import UsageError, explaining_os_errors
from bundlekit._gates.received import run_received
from bundlekit._gates.rerun import Rerun
from bundlekit._gates.runner import RunOptions
from bundlekit._gates.task_pool import TaskPool
from bundlekit._policy.attestation import attester
from bundlekit._policy.keyfiles import TrustFiles
from bundlekit._report.report import Report
from bundlekit._signers.signer import Passphrase
from bundlekit._util.arguments import Paths, StrPath, existing, existing_parts, one_or_many
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._verify.verified import read_terms


@explaining_os_errors()
def replay(
    path: StrPath,
    *,
    trust: TrustFiles = None,
    timestamp_root: TrustFiles = None,
    policy: StrPath | None = None,
    with_parts: Paths = None,
    attestation: Paths = None,
    task: str | None = None,
    trials: int | None = None,
    runner: Literal["container", "host"] | None = None,
    sandbox: bool = True,
    network: bool = False,
    build_network: bool = False,
    image: StrPath | None = None,
    timeout: float | None = None,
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
    """Verify a bundle, run its gates and its trials' diffs again in its image, and compare with its evidence.

    This runs the task's code, but only after the bundle has verified with a trusted key.

    Args:
        path: The task or pack, as a folder or an archive.
        trust: Files of the public keys to trust.
        timestamp_root: PEM files of the timestamp authorities to trust.
        policy: The buyer's policy file.
        with_parts: Withheld parts, as archives or folders.
        attestation: Attestations to check, as in `verify`.
        task: In a pack, replay only this task.
        trials: Regrade only this many diffs of each task: gold's, and others at random.
        runner: The default is "container" where docker or podman reaches an engine. Where none does, the gates run
            on the host, and the verdict is at best `incomplete` unless this is "host".
        sandbox: If false, the task's code runs on the host, with your own files and network.
        network: Whether a task that asks for the network gets the host's.
        build_network: Whether the image's build may download, and the engine may pull its base.
        image: The vendor's saved images, to use in place of a build.
        timeout: The seconds allowed for each run. The default comes from task.toml.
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
        The report, which is `incomplete` if a gate could not be run. A pack gets a verdict for each task.

    Raises:
        UsageError: A path or the task does not exist, or an argument is invalid.
        BundlekitError: The sandbox cannot start, or a file cannot be read or written.
    """
    source, parts, trust = existing(path), existing_parts(with_parts), one_or_many(trust)
    request = Request(limits=limits or Limits(), progress=progress, parts=parts)
    if trials is not None and trials < 0:
        raise UsageError(f"{trials} trials cannot be regraded. Give 0 or more.")
    saved = None if image is None else existing(image, "saved image").absolute()
    options = RunOptions(
        runner=runner, sandbox=sandbox, network=network, build_network=build_network, image=saved, timeout=timeout
    )
    terms = read_terms(trust, timestamp_root, policy, attestation, request.limits)
    signer = attester("replay", attest, key, passphrase, timestamp, [source, *parts, *trust, *terms.inputs])
    with TaskPool(options, [source, *parts], jobs, scheduler, work_dir, progress) as pool:
        report = run_received("replay", source, terms, request, task, Rerun(trials, runner == "host"), pool)
    return signer.signed(report.conclude(), [report.bundle])
