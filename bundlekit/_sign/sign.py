from collections.abc import Iterable

from bundlekit._bundle.cargo import Cargo
from bundlekit._bundle.received import IsPack, Request
from bundlekit._findings.errors import explaining_os_errors
from bundlekit._findings.findings import encodable
from bundlekit._policy.keyfiles import Passphrase
from bundlekit._report.report import Report
from bundlekit._sign.preparing import prepare_signing, signing_with
from bundlekit._util.arguments import StrPath, existing_folder
from bundlekit._util.atomic import Staging
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.workers import job_count


@explaining_os_errors()
def sign(
    folder: StrPath,
    *,
    key: StrPath,
    passphrase: Passphrase = None,
    withhold: str | Iterable[str] | None = None,
    lint: bool = True,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Check `folder`, then write its envelope. On an error nothing is written.

    If the folder is unchanged since it was last signed, `key` is added to its signers. The folders in `withhold`
    are added to the manifest's `withheld`, to be delivered apart. In a pack, each task is signed first, and
    `withhold` is relative to a task.
    """
    root = existing_folder(folder)
    request = Request(limits=limits or Limits(), jobs=job_count(jobs), progress=progress, excluding=True)
    signing = signing_with(key, passphrase, lint, () if withhold is None else withhold)
    try:
        prepared = prepare_signing("sign", root, signing, request)
        return _written(prepared.report, prepared.cargo)
    except IsPack as found:
        from bundlekit._sign.loading import PackCargo

        pack = PackCargo(found, request)
    with pack:
        report = pack.prepare("sign", signing, lint)
        if report.verdict == "fail":
            return report
        pack.write_envelopes(progress)
        return _written(report, pack.own)


def _written(report: Report, cargo: Cargo | None) -> Report:
    if cargo:
        with Staging() as staging:
            paths = cargo.stage(staging)
            staging.commit()
        cargo.drop_obsolete()
        report.written = [encodable(str(path)) for path in paths]
    return report
