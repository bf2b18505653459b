"""Does each figure in the manifest's `claims` equal the recomputed one?"""

from collections.abc import Callable, Iterator

from bundlekit._audit.check import Outcome, needed_by_claim
from bundlekit._audit.traces import trace_rows
from bundlekit._audit.trials import gold_turns
from bundlekit._findings.content_codes import CLAIM_MISMATCH
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import CONTENT_KINDS, MANIFEST, REPO
from bundlekit._report.sections import Derived
from bundlekit._task.solution import solution
from bundlekit._task.task import GOLD, Task
from bundlekit._task.trial_files import TRAJECTORY
from bundlekit._util.units import counted


def check_claims(task: Task) -> Outcome:
    derived = Derived(repo_files=repo_files(task), patch_files=patch_files(task))
    claims = {name: claim for name in _RECOUNTS if (claim := getattr(task.manifest.claims, name)) is not None}
    if not claims:
        # No caveat: the figures are recomputed and reported all the same.
        return Outcome(detail="the manifest has no `claims`", skipped=True, derived=derived)
    findings = list(claims_equal_the_recounts(task, claims))
    return Outcome(findings, f"{counted(len(claims), 'claim')} recounted", derived=derived)


def claims_equal_the_recounts(task: Task, claims: dict[str, int]) -> Iterator[Finding]:
    for name, claim in claims.items():
        recount, source = _RECOUNTS[name]
        if needed_by_claim(task, name):
            continue
        if (found := recount(task)) is None:
            if claim and not _reported_elsewhere(task, name):
                yield CLAIM_MISMATCH.at(
                    MANIFEST, f"`claims.{name}` is {claim:,}, but there is no {source} that can be read."
                )
        elif found != claim:
            yield CLAIM_MISMATCH.at(MANIFEST, f"`claims.{name}` is {claim:,}, but the {source} gives {found:,}.")


def repo_files(task: Task) -> int | None:
    entries = task.snapshot.under(REPO)
    return (
        sum(entry.kind in CONTENT_KINDS for entry in entries)
        if entries and not needed_by_claim(task, "repo_files")
        else None
    )


def patch_files(task: Task) -> int | None:
    return solution(task)[0].file_count


def _reported_elsewhere(task: Task, name: str) -> bool:
    """A trajectory or traces file that is there but cannot be read has an error of its own."""
    return name == "trace_rows" or (name == "gold_turns" and task.snapshot.exists(f"{GOLD}/{TRAJECTORY}"))


_RECOUNTS: dict[str, tuple[Callable[[Task], int | None], str]] = {
    "repo_files": (repo_files, f"folder {REPO}"),
    "patch_files": (patch_files, "solution patch"),
    "gold_turns": (gold_turns, "gold trajectory"),
    "trace_rows": (trace_rows, "count of the traces"),
}
