"""From what a scan found to its report. Each task of a pack gets a verdict, and its paths start at the pack's root."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from blake3 import blake3
from msgspec.structs import replace

from bundlekit._bundle.packs import codes_of
from bundlekit._dedup.deliveries import History, compare_with_earlier
from bundlekit._dedup.outcome import Outcome, outcome_of, parameters_of, roles_found, shown
from bundlekit._dedup.search import ScanRequest, search
from bundlekit._dedup.subjects import ScanSubject, ScanSubjects
from bundlekit._dedup.verdict import SketchOverlap, Tolerance
from bundlekit._findings.codes import CODES
from bundlekit._findings.content_codes import (
    CORPUS_UNREADABLE,
    DEDUP_KNOWN_REPO,
    DEDUP_OVERLAP,
    DEDUP_REDELIVERY,
    DEDUP_SLOW_BACKEND,
    DEDUP_SUPERSEDES,
    PACK_SPLIT_LEAK,
)
from bundlekit._findings.delivery_codes import POLICY_WITHHELD, TREE_WITHHELD
from bundlekit._findings.findings import Finding, Severity, has_error
from bundlekit._fingerprint import backend
from bundlekit._integrity.listing import TASKS
from bundlekit._integrity.parts import parts_touching
from bundlekit._report.report import Assessment, Check, Report, judged, verdict_of
from bundlekit._report.sections import ApartMatch, CorpusSummary, FolderMatch, Match, TaskVerdict
from bundlekit._util.units import counted

if TYPE_CHECKING:
    from bundlekit._policy.policy import Policy

M = TypeVar("M", Match, ApartMatch, FolderMatch)

_TASKS_NAMED = 20
_WITHHELD = "withheld parts not scanned, as the policy allows"
_SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


class Reporter:
    def __init__(
        self, subjects: ScanSubjects, request: ScanRequest, history: History | None, policy: "Policy | None"
    ) -> None:
        self._subjects, self._request, self._history, self._policy = subjects, request, history, policy
        self._tolerance = _tolerance(policy)
        self._checks: list[Check] = []
        self._caveats: list[str] = []
        self._own = [[self._placed(self._allowed(fault), each) for fault in each.faults] for each in subjects.each]
        """The findings about each subject, but for its matches."""

    def report(self) -> Report:
        subjects, history = self._subjects, self._history
        if has_error(faults := [fault for own in self._own for fault in own]):
            self._checks.append(judged("container", faults))
        if any(fault.edited for fault in faults):
            self._caveats.append("edited since it was signed")
        found = self._scan()
        if history:
            self._compare(history)
        if any(each.excludes for each in subjects.each):
            self._checks.append(Check("excluded", "skipped", "files that the manifest's `exclude` leaves out"))
        gaps = [*(found.gaps if found else ()), *(history.gaps if history else ())]
        self._own = list(map(self._graded, self._own))
        tasks, summaries = self._tasks(found, gaps)
        findings = [*self._said(found), *summaries, *self._listed(), *gaps]
        if found and backend.backend_name() != "c":
            slow = DEDUP_SLOW_BACKEND.at("", "The C kernel is not built, so the scan ran many times slower.")
            findings += self._graded([slow])
        info = subjects.infos[0] if len(subjects.infos) == 1 else None
        report = Assessment("dedup", info, self._checks, findings, backend=backend.backend_name(), matches=[])
        passed = f"{sum(task.verdict == 'pass' for task in tasks):,} of {counted(len(tasks), 'task')} pass"
        phrases = [phrase for phrase in (passed if tasks else "", *self._caveats) if phrase]
        if phrases:
            report.summary, *report.caveats = phrases
        report.parameters = parameters_of(self._request, self._tolerance, subjects.fingerprint_files)
        report.tasks, report.policy = tasks or None, self._policy.info if self._policy else None
        report.corpus = self._corpus(found)
        if found:
            self._add_matches(report, found)
        return report.conclude()

    def _scan(self) -> Outcome | None:
        if not (sketches := [each.sketch for each in self._subjects.each if each.sketch]):
            has_corpus = self._request.paths or self._request.documents is not None
            reason = "the bundle could not be read" if has_corpus else "no corpus was given, only earlier deliveries"
            self._checks.append(Check("overlap", "skipped", reason))
            self._caveats.append("" if has_corpus else "against earlier deliveries only")
            return None
        grades = {each: self._graded([DEDUP_OVERLAP.at("", "", severity=each)])[0].severity for each in _SEVERITIES}
        found = outcome_of(search(sketches, self._request), self._request, self._tolerance, grades)
        for subject, own in zip(self._subjects.each, self._own, strict=True):
            own += found.unjudged[subject.label] if subject.sketch else ()
        self._checks += found.checks
        self._caveats.append(found.caveat)
        return found

    def _compare(self, history: History) -> None:
        each = self._subjects.each
        new = {f"{number:010}": subject.new for number, subject in enumerate(each) if subject.new}
        findings = []
        for key, finding in compare_with_earlier(new, history.deliveries):
            findings.append(finding)
            self._own[int(key)].append(self._placed(finding, each[int(key)]))
        codes = Counter(finding.code for finding in findings)
        tasks = sum(len(delivery.tasks) for delivery in history.deliveries)
        scope = f"{counted(tasks, 'task')} delivered earlier"
        if versions := codes[DEDUP_SUPERSEDES.code]:
            self._caveats.insert(0, f"{counted(versions, 'task')} not new but superseding an earlier one")
        if doubted := sum(each.severity == "warning" and not CODES[each.code].incomplete for each in findings):
            self._caveats.insert(0, f"{counted(doubted, 'task')} may repeat an earlier one")
        if repeats := codes[DEDUP_REDELIVERY.code]:
            self._caveats.insert(0, f"{counted(repeats, 'task')} delivered before")
        if has_error(self._graded(findings)):
            moved = f"; {leaks:,} in another split" if (leaks := codes[PACK_SPLIT_LEAK.code]) else ""
            self._checks.append(Check("redelivery", "fail", f"{counted(repeats, 'repeat')} of the {scope}{moved}"))
        elif history.gaps or codes[CORPUS_UNREADABLE.code] or not new or not all(task.traits for task in new.values()):
            self._checks.append(Check("redelivery", "skipped", f"not in full, for the reasons below; {scope}"))
        else:
            detail = f"{counted(repeats, 'repeat')} of the {scope}; {codes[DEDUP_KNOWN_REPO.code]:,} on a known repo"
            self._checks.append(Check("redelivery", "pass", detail))
        if history.gaps:
            self._caveats.append("an earlier delivery was not compared in full")

    def _tasks(self, found: Outcome | None, gaps: list[Finding]) -> tuple[list[TaskVerdict], list[Finding]]:
        """The verdicts, and a finding that names each task which fails by its matches."""
        seen = {each.sketch.label: each for each in found.seen} if found else {}
        tasks, summaries, gaps = [], [], gaps[:1]
        for subject, own in zip(self._subjects.each, self._own, strict=True):
            if subject.task:
                overlap = list(_overlap(seen[subject.label])) if subject.sketch else []
                summaries += [finding for finding in overlap if finding.severity == "error"]
                tasks.append(_verdict(subject, [*own, *overlap], gaps))
        return sorted(tasks, key=lambda task: task.name), summaries

    def _listed(self) -> Iterator[Finding]:
        """Every error. Of a lesser kind of finding, those of the first tasks, and a count of the others."""
        tasks_with: Counter[tuple[str, Severity]] = Counter()
        for subject, own in zip(self._subjects.each, self._own, strict=True):
            if subject.task:
                tasks_with.update({(each.code, each.severity) for each in own if each.severity != "error"})
            yield from (f for f in own if not subject.task or tasks_with[f.code, f.severity] <= _TASKS_NAMED)
        for (code, severity), count in tasks_with.items():
            if count > _TASKS_NAMED:
                message = f"{counted(count - _TASKS_NAMED, 'more task')} with this finding. See `tasks` in --json."
                yield CODES[code].at(TASKS, message, severity=severity)

    def _corpus(self, found: Outcome | None) -> CorpusSummary | None:
        if not (history := self._history):
            return found.corpus if found else None
        corpus = found.corpus if found else CorpusSummary(0, 0, [], [])
        unread = list(dict.fromkeys([*corpus.unread, *(gap.path for gap in history.gaps)]))
        lines = [corpus.digest or "", *sorted(task.id or "" for each in history.deliveries for task in each.tasks)]
        digest = "blake3:" + blake3("\n".join(lines).encode()).hexdigest() if self._request.wants_digest else None
        return replace(corpus, unread=unread, digest=digest)

    def _add_matches(self, report: Assessment, found: Outcome) -> None:
        tasks = {each.label: each for each in self._subjects.each if each.task}

        def from_root(match: M) -> M:
            if not (subject := tasks.get(match.bundle)):
                return match
            path = match.path and shown(f"{TASKS}/{subject.task}", match.path)
            return replace(match, path=path, task=subject.task, bundle=subject.pack_label)

        report.matches = [from_root(match) for match in found.matches]
        folders, apart = [from_root(f) for f in found.overlap.folders], [from_root(m) for m in found.overlap.apart]
        sources = [
            replace(each, task=task.task, bundle=task.pack_label) if (task := tasks.get(each.bundle)) else each
            for each in found.overlap.sources
        ]
        report.overlap = replace(found.overlap, folders=folders, apart=apart, sources=sources)

    def _said(self, found: Outcome | None) -> list[Finding]:
        """The matches are graded already, so each finding only needs to say that the policy did it."""
        findings = found.findings if found else []
        if found and found.waived:
            return self._graded(replace(finding, severity="error") for finding in findings)
        return findings

    def _allowed(self, fault: Finding) -> Finding:
        """The policy may let a part stay withheld, but a redelivery is known by its solution."""
        if not (fault.code == TREE_WITHHELD.code and self._policy and self._policy.lets_stay_withheld(fault.path)):
            return fault
        if self._history and any(parts_touching(place, [fault.path]) for place in ("env/solution", "env/steps")):
            return fault
        if _WITHHELD not in self._caveats:
            self._caveats.append(_WITHHELD)
        return POLICY_WITHHELD.at(fault.path, "It was not scanned, as the policy allows.")

    def _graded(self, findings: Iterable[Finding]) -> list[Finding]:
        return self._policy.regraded(findings) if self._policy else list(findings)

    @staticmethod
    def _placed(finding: Finding, subject: ScanSubject) -> Finding:
        return replace(finding, path=shown(subject.label, finding.path))


def _tolerance(policy: "Policy | None") -> Tolerance:
    if policy is None:
        return Tolerance()
    return Tolerance(policy.overlap.repo, policy.overlap.repo_files, policy.overlap.third_party)


def _overlap(seen: SketchOverlap) -> Iterator[Finding]:
    label = seen.sketch.label or ""
    if found := roles_found([seen]):
        hint = "Reject or replace these tasks. With --json, `matches` has each file."
        yield DEDUP_OVERLAP.at(label, f"Of this task, {found}.", hint)
    if any(match.severity == "warning" for best in seen.matches.values() for match in best):
        yield DEDUP_OVERLAP.at(label, "", severity="warning")


def _verdict(subject: ScanSubject, findings: list[Finding], gaps: list[Finding]) -> TaskVerdict:
    errors, warnings = codes_of(findings, "error"), codes_of(findings, "warning")
    name = subject.label if subject.pack_label else subject.task
    caveat = ", ".join(codes_of(findings, "note"))
    identity = subject.info.id if subject.info else None
    return TaskVerdict(name or "", verdict_of([*findings, *gaps]), identity, caveat, errors, warnings)
