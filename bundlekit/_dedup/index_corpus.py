from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from bundlekit._bundle.opening import Request
from bundlekit._corpus.places import is_address, shown
from bundlekit._findings.content_codes import CORPUS_UNREADABLE
from bundlekit._findings.errors import UsageError, explaining_os_errors
from bundlekit._findings.findings import encodable
from bundlekit._fingerprint import backend
from bundlekit._report.report import Check, Report, conclude
from bundlekit._report.sections import Depth
from bundlekit._util.arguments import StrPath, as_path, one_or_many
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted, size_text

if TYPE_CHECKING:
    from bundlekit._dedup.index.build import Postponed
    from bundlekit._dedup.scans.history import Sorted


@explaining_os_errors()
def index(
    corpus: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    depth: Depth | None = None,
    renamed: bool | None = None,
    text_field: str | None = None,
    id_field: str | None = None,
    repo_field: str | None = None,
    path_field: str | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    work_dir: StrPath | None = None,
    shard: str | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write in the folder `output` what `dedup` needs of a corpus. It contains no text.

    A new index has depth full and finds renamed copies, unless `renamed` is False or `depth` is less. If `output` is
    an index already, it keeps its settings, new files are added to it and changed ones replaced. What could not be
    read is remembered, and makes this report and every scan of the index incomplete. Tasks and packs that are named
    themselves give an index of earlier deliveries.

    `executor`, `scheduler`, `work_dir` and `shard` are as for `dedup`. With `shard`, nothing is written to `output`:
    the same call without it does that, once every share has ended.
    """
    from bundlekit._dedup.index.build import Postponed, build_index
    from bundlekit._dedup.index.store import options_for
    from bundlekit._dedup.scans.history import sort_out
    from bundlekit._dedup.spread.model import spread_of

    if depth is not None and depth not in get_args(Depth):
        raise UsageError(f"depth must be exact, minhash or full, not {depth!r}.")
    if renamed and depth not in (None, "full"):
        raise UsageError(f"--renamed needs an index of depth full, not {depth}.")
    if is_address(output):
        raise UsageError(f"{shown(str(output))}: an index is written to a folder. Upload it afterwards.")
    folder = as_path(output)
    places = _corpora(corpus, folder)
    spread = spread_of(jobs, executor, scheduler, work_dir, shard, [*places, folder])
    chosen = {
        "depth": depth,
        "renamed": renamed,
        "text_field": text_field and text_field.replace("[]", ""),
        "id_field": id_field,
        "repo_field": repo_field,
        "path_field": path_field,
    }
    chosen = {name: value for name, value in chosen.items() if value is not None}
    limits = limits or Limits()
    kinds = sort_out(places, limits)
    if kinds.bundles:
        if not spread.is_plain:
            raise UsageError("--scheduler, --work-dir and --shard are for a corpus, not deliveries. Leave them out.")
        return _of_deliveries(kinds, folder, chosen, Request(limits=limits, jobs=spread.jobs, progress=progress))
    options = options_for(folder, chosen)
    built = build_index(kinds.corpora, folder, options, spread, limits, progress)
    if isinstance(built, Postponed):
        return _postponed(built, folder)
    summary, findings = built.catalog.summary(), built.catalog.findings(str(output), options.depth)
    read = f"{counted(summary.documents, 'document')}, {size_text(summary.bytes)} of text"
    share = f" ({built.size / summary.bytes:.1%} of the text)" if summary.bytes > built.size else ""
    news = f"{counted(built.added, 'file')} added, {built.replaced:,} replaced"
    checks = [
        Check("corpus", "skipped", f"not in full, for the reasons below; {read}")
        if findings
        else Check("corpus", "pass", read),
        Check("index", "pass", f"depth {options.depth}, {size_text(built.size)}{share}; {news}"),
    ]
    return conclude(
        "index",
        None,
        checks,
        findings,
        caveat="the corpus was not indexed in full" if findings else "",
        written=[encodable(str(output))],
        backend=backend.backend_name(),
        corpus=summary,
    )


def _postponed(postponed: "Postponed", folder: Path) -> Report:
    cause, done = postponed.cause, "not every share has ended"
    if postponed.shards:
        done = f"this task's share is {postponed.shards[0]:,} of {counted(postponed.shards[1], 'shard')}"
    checks = [Check("corpus", "skipped", done), Check("index", "skipped", "only a merge of every share writes it")]
    findings = [CORPUS_UNREADABLE.at("", cause.reason, cause.remedy)]
    return conclude("index", None, checks, findings, caveat=f"nothing was written to {encodable(str(folder))}")


def _of_deliveries(kinds: "Sorted", folder: Path, chosen: Mapping[str, object], request: Request) -> Report:
    from bundlekit._dedup.earlier import gaps
    from bundlekit._dedup.index.deliveries import OPTIONS, add_deliveries
    from bundlekit._dedup.scans.history import read_earlier

    if kinds.corpora:
        raise UsageError(
            f"{next(iter(kinds.bundles))} is an earlier delivery and {shown(str(kinds.corpora[0]))} is a corpus. "
            "Give each kind an index of its own."
        )
    if unfit := [f"--{name.replace('_', '-')}" for name, value in chosen.items() if value != getattr(OPTIONS, name)]:
        raise UsageError(f"Some options are for a corpus, not deliveries. Leave out {' and '.join(unfit)}.")
    deliveries, changed = add_deliveries(folder, read_earlier(kinds.bundles, request))
    findings, tasks = list(gaps(deliveries)), counted(sum(len(each.tasks) for each in deliveries), "task")
    checks = [
        Check("deliveries", "skipped", f"not in full, for the reasons below; {tasks}")
        if findings
        else Check("deliveries", "pass", tasks),
        Check("index", "pass", f"deliveries held: {len(deliveries):,}, of which {changed:,} new or changed"),
    ]
    caveat = "an earlier delivery was not indexed in full" * bool(findings)
    return conclude("index", None, checks, findings, caveat=caveat, written=[encodable(str(folder))])


def _corpora(given: StrPath | Iterable[StrPath], output: Path) -> list[Path | str]:
    from bundlekit._dedup.index import is_index
    from bundlekit._dedup.scans.history import corpus_place

    paths = []
    for each in one_or_many(given):
        paths.append(path := corpus_place(each))
        if isinstance(path, str):
            continue
        if is_index(path):
            raise UsageError(f"{path}: this is an index, not a corpus. To add to it, give it as the output.")
        if path.resolve().is_relative_to(output.resolve()):
            raise UsageError(f"{output}: the corpus {path} lies here. Give the index a folder of its own.")
    if not paths:
        raise UsageError("Give at least one corpus to index.")
    return paths
