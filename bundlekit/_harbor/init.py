from bundlekit._findings.errors import Refusal, UsageError, explaining_os_errors
from bundlekit._findings.findings import encodable
from bundlekit._harbor.adopt.copying import copy_in
from bundlekit._harbor.adopt.pack import adopt_pack, copy_in_all, harbor_tasks
from bundlekit._harbor.adopt.request import Adoption
from bundlekit._harbor.adopt.source import spdx
from bundlekit._harbor.adopt.task import adopt_in_place, is_task, refused
from bundlekit._integrity.names import TASKS
from bundlekit._report.report import Report
from bundlekit._task.task import ENV
from bundlekit._util.arguments import StrPath, as_path, existing_folder
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress


@explaining_os_errors()
def init(
    folder: StrPath,
    *,
    from_task: StrPath | None = None,
    producer: str | None = None,
    license: str | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Make `folder` a predev-task: write its manifest, from what the files show, and the documents that it lacks.

    `from_task` is a plain Harbor task to copy in as env/. Nothing is overwritten, and a failure leaves nothing behind.
    What remains for the vendor to do is in the report's findings. A folder with tasks/ becomes a pack, and so does
    a `from_task` that is a folder of Harbor tasks.
    """
    if producer is not None and not producer.strip():
        raise UsageError("--producer is blank. Give your name, or leave the option out.")
    if license is not None and not spdx(license):
        raise UsageError(f"--license {license!r} is not an SPDX expression. Write, say, MIT or LicenseRef-Proprietary.")
    producer = producer and encodable(producer)
    request = Adoption(as_path(folder), producer, spdx(license), limits or Limits(), progress)
    try:
        if from_task is not None:
            sources = harbor_tasks(source := existing_folder(from_task))
            return copy_in_all(source, sources, request) if sources else copy_in(source, request)
        if (request.target / TASKS).is_dir() and not (is_task(request.target / ENV) or is_task(request.target)):
            return adopt_pack({}, request)
        return adopt_in_place(request)
    except Refusal as refusal:
        return refused([refusal.finding])
