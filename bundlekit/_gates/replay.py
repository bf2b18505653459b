from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from bundlekit._bundle.received import IsPack, Request
from bundlekit._findings.errors import UsageError, explaining_os_errors
from bundlekit._gates.rerunning import UNVERIFIED, Rerun, regraded, rerun, with_replay
from bundlekit._gates.runner import Runner, check_timeout, host_runner
from bundlekit._integrity.envelope import Trust
from bundlekit._policy.attesting import attester
from bundlekit._policy.keyfiles import Passphrase, TrustFiles
from bundlekit._report.report import Report
from bundlekit._util.arguments import Paths, StrPath, existing, existing_parts, one_or_many
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.workers import job_count
from bundlekit._verify.terms import read_terms
from bundlekit._verify.verified import verified


@explaining_os_errors()
def replay(
    path: StrPath,
    *,
    trust: TrustFiles = None,
    policy: StrPath | None = None,
    with_parts: Paths = None,
    attestation: Paths = None,
    task: str | None = None,
    sandbox: bool = True,
    network: bool = False,
    timeout: float | None = None,
    attest: StrPath | None = None,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Verify a bundle, run its gates again with the host's toolchain, and compare the results with its evidence.

    Nothing runs unless it verifies with a key in `trust`. Then the task's code does: under bubblewrap, unless
    `sandbox` is false, and for at most `timeout` seconds a gate. What cannot be run makes the verdict `incomplete`.
    `attest` names a file for the report, signed with `key`. `with_parts` are withheld parts.
    `policy` and `attestation` are as for `verify`.
    A pack gets a verdict for each task, or for the one named `task`.
    """
    source, parts, trust = existing(path), existing_parts(with_parts), one_or_many(trust)
    request = Request(limits=limits or Limits(), progress=progress, parts=parts)
    check_timeout(timeout)
    terms = read_terms(trust, policy, attestation, request.limits)
    signer = attester("replay", attest, key, passphrase, [source, *parts, *trust, *terms.inputs])
    new_runner = partial(host_runner, source, sandbox=sandbox, network=network, timeout=timeout)
    report = _replay(source, terms, request, task, new_runner)
    return signer.signed(report, [report.bundle])


def _replay(source: Path, trust: Trust, request: Request, only: str | None, new_runner: Callable[[], Runner]) -> Report:
    try:
        with verified("replay", source, trust, request) as result:
            report = result.report
            if only is not None and report.bundle and report.bundle.format and only != report.bundle.name:
                raise UsageError(f"{source} is no pack, and is not the task {only!r}. Leave out --task.")
            if not (report and report.signers):
                return with_replay(report, Rerun(UNVERIFIED, []))
            return with_replay(report, regraded(rerun(result, request.limits, new_runner, request.progress), trust))
    except IsPack as found:
        volumes = [found.with_traceback(None)]
    from bundlekit._gates.pack_replay import replay_pack
    from bundlekit._verify.packs.checking import PackCheck, open_pack

    with open_pack(volumes, replace(request, jobs=job_count(None))) as pack:
        return replay_pack(pack, PackCheck("replay", trust, request, None, False), only, new_runner)
