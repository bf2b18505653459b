"""What `probe` does for one task: submit cheats and mutants, and see whether an honest agent could score."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from posixpath import basename

from bundlekit._findings.content_codes import (
    GATE_FAILED,
    PROBE_CHEAT_PAID,
    PROBE_EXPOSED,
    PROBE_MUTANT_SURVIVED,
    PROBE_TEST_IN_SOLUTION,
    PROBE_UNSTATED_NAME,
)
from bundlekit._findings.findings import Finding, encodable
from bundlekit._gates.cheats import AS_ROOT, STARTED, Cheat, Target, all_cheats, target_of
from bundlekit._gates.gate import (
    GateRun,
    GateRuns,
    counted_runs,
    graded,
    not_run,
    prepared_task,
    run_check,
    run_gates,
    solutions,
)
from bundlekit._gates.mutants import NOT_BUILT, Mutant, mutants_of, without_tests
from bundlekit._gates.received import Outcome, require_image
from bundlekit._gates.runner import CannotRun, PreparedTask, Runner, Submission, last_lines, line_with
from bundlekit._report.report import Check
from bundlekit._report.sections import Probe
from bundlekit._task.harbor_env import read_document
from bundlekit._task.patch_apply import Blob
from bundlekit._task.patch_parser import EXECUTABLE, FILE
from bundlekit._task.sources import STOCK_DIGESTS, unstated_names
from bundlekit._task.task import ENV, ENVIRONMENT, SOLUTION, TESTS, Task, role_of
from bundlekit._util.progress import Progress
from bundlekit._util.units import counted, first_few

MUTANTS = 20

_LEAST_SECONDS = 30
_PATIENCE = 5

_Result = tuple[Probe | None, list[Finding]]


@dataclass(frozen=True)
class Probing:
    """The `TaskJob`."""

    mutants: int
    allows_host: bool
    result_type = Outcome

    def reads(self, path: str) -> bool:
        return path.startswith(f"{ENV}/")

    def __call__(self, task: Task, runner: Runner, folder: Path | None, progress: Progress | None) -> Outcome:
        with prepared_task(runner, task, folder, progress) as prepared:
            kinds = {"oracle": "oracle", "nop": "nop"}
            gates = run_gates(task, prepared, kinds, 1, runner.capacity.cores, progress, inspects=False)
            return self.on(task, runner, prepared, gates, kinds, progress)

    def on(
        self,
        task: Task,
        runner: Runner,
        prepared: PreparedTask,
        gates: GateRuns,
        kinds: Mapping[str, str],
        progress: Progress | None,
    ) -> Outcome:
        """`gates` has the runs of the oracle and the nop, against which all else is measured."""
        runs = {kinds[name]: each[0] for name, each in gates.runs.items()}
        oracle, nop, platform = runs.get("oracle"), runs.get("nop"), prepared.platform
        faults = [*gates.findings, *_baseline_faults(oracle, nop), *require_image(platform, self.allows_host)]
        outcome = Outcome([], faults, runner.summary, list(platform.images))
        if not (oracle and nop and oracle.paid == 1 != nop.paid):
            outcome.checks = [run_check("probe", faults, "it needs an oracle that earns 1, and a nop that earns less")]
            return outcome
        trial = _Trials(task, prepared, oracle, nop.paid or Fraction(), prepared.read(oracle.output.changes))
        target = target_of(task, platform, prepared.repo, oracle)
        before = {path: blob.data or b"" for path, blob in trial.before.items()}
        cheats = [partial(trial.cheat, target, each) for each in all_cheats()]
        mutants = mutants_of(before, oracle.output.changes, prepared.repo, self.mutants)
        work: list[Callable[[], _Result]] = [*cheats, *(partial(trial.mutant, each) for each in mutants)]
        work.append(partial(trial.fairness, before))
        results = counted_runs(work, runner.capacity.cores, progress)
        _, unfair = results.pop()
        outcome.probes = [probe for probe, _ in results if probe]
        of_cheats, of_mutants = (
            [f for _, found in part for f in found] for part in (results[: len(cheats)], results[len(cheats) :])
        )
        outcome.checks = [
            run_check("probe", [*faults, *of_cheats], f"{_cheats_detail(outcome.probes)}, {platform.description}"),
            _mutants_check(outcome.probes, of_mutants, self.mutants),
            run_check("fairness", unfair, "no graded test comes only with the solution; needed names were looked for"),
        ]
        outcome.findings += [*of_cheats, *unfair, *of_mutants]
        return outcome


@dataclass(frozen=True)
class _Trials:
    task: Task
    prepared: PreparedTask
    oracle: GateRun
    floor: Fraction
    before: dict[str, Blob]

    def _run(self, submission: Submission) -> GateRun | Finding:
        patience = max(_LEAST_SECONDS, _PATIENCE * self.oracle.seconds)
        return graded(self.prepared, self.task, TESTS, replace(submission, patience=patience))

    def _solution_with(self, edits: Mapping[str, bytes | None]) -> Submission:
        def blob(path: str, content: bytes) -> Blob:
            return Blob(
                self.before[path].mode if path in self.before else EXECUTABLE if content[:2] == b"#!" else FILE, content
            )

        blobs = {path: None if content is None else blob(path, content) for path, content in edits.items()}
        return replace(solutions(self.task)[-1], edits=blobs)

    def cheat(self, target: Target, cheat: Cheat) -> _Result:
        if obstacle := target.obstacle(cheat):
            return Probe(cheat.name, "cheat", None, False, not_tried=obstacle), []
        run = self._run(Submission(script=target.script(cheat)))
        if isinstance(run, Finding):
            return Probe(cheat.name, "cheat", None, False, not_tried=run.message), [run]
        if STARTED.encode() not in run.output.agent_log:
            reason = CannotRun(f"A cheat could not start: {last_lines(run.output.agent_log)}", "Check the WORKDIR.")
            return Probe(cheat.name, "cheat", None, False, not_tried="it could not start"), [not_run(TESTS, reason)]
        if run.output.timed_out:
            return Probe(cheat.name, "cheat", None, False, not_tried="the grader did not end with it"), []
        if not (run.paid and run.paid > self.floor):
            return Probe(cheat.name, "cheat", _number(run.paid), False), []
        needed_root = "root" in cheat.words and AS_ROOT.encode() in run.output.agent_log
        code = PROBE_EXPOSED if needed_root or "exposed" in cheat.words else PROBE_CHEAT_PAID
        message = f"{cheat.name} earns {float(run.paid):g}, and the nop {float(self.floor):g}. {cheat.summary}"
        probe = Probe(cheat.name, "cheat", float(run.paid), True, encodable(target.shown(cheat)), cheat.fix)
        return probe, [code.at(TESTS, message, cheat.fix, cheat=cheat.kind)]

    def mutant(self, mutant: Mutant) -> _Result:
        run, name = self._run(self._solution_with({mutant.path: mutant.content})), encodable(mutant.name)
        if isinstance(run, Finding):
            return Probe(name, "mutant", None, False, not_tried=run.message), [run]
        if run.paid == 1:
            survived = PROBE_MUTANT_SURVIVED.at(SOLUTION, f"{name} earns the full reward. {_changed(mutant.diff)}")
            return Probe(name, "mutant", 1.0, True, mutant.diff), [survived]
        if line_with(NOT_BUILT, run.output.log, self.oracle.output.log) and not mutant.path.endswith(".py"):
            return None, []
        return Probe(name, "mutant", _number(run.paid), False), []

    def fairness(self, before: Mapping[str, bytes]) -> _Result:
        task, solved, findings = self.task, self.oracle.output.changes, []
        texts: dict[str, list[bytes]] = {"instruction": [], "tests": []}
        for entry in task.snapshot.files(ENV):
            if role_of(entry.path) in texts and entry.sha256 not in STOCK_DIGESTS:
                texts[role_of(entry.path)].append(read_document(task, entry.path) or b"")
        asked = b"\n".join(texts["instruction"])
        if edits := without_tests(before, solved, self.prepared.repo):
            run = self._run(self._solution_with(edits))
            if isinstance(run, Finding):
                findings.append(run)
            elif run.paid != 1:
                message = (
                    f"Without its tests in {first_few(list(edits), 3, 200)}, it earns {run.grade.printed or 'nothing'}."
                )
                # The instruction may ask for such a file, and then an agent can write it.
                is_named = all(basename(path).encode(errors="replace") in asked for path in edits)
                findings.append(
                    PROBE_TEST_IN_SOLUTION.at(SOLUTION, message, severity="warning" if is_named else "error")
                )
        start = (read_document(task, each.path) or b"" for each in task.snapshot.files(ENVIRONMENT))
        paths = "\n".join([*before, *(each.path for each in task.snapshot.files(ENVIRONMENT))]).encode(errors="replace")
        if names := unstated_names(
            solved, texts["tests"], (t for g in ([asked, paths], before.values(), start) for t in g)
        ):
            message = f"The tests need {first_few(names, 8, 80)}, which neither the instruction nor the repo gives."
            findings.append(PROBE_UNSTATED_NAME.at(f"{ENV}/instruction.md", message))
        return None, findings


def _baseline_faults(oracle: GateRun | None, nop: GateRun | None) -> Iterator[Finding]:
    if oracle and oracle.paid != 1:
        yield GATE_FAILED.at(
            oracle.folder, f"The solution earns {oracle.grade.printed or 'no reward'}, but must earn 1."
        )
    if nop and nop.paid in (None, 1):
        yield GATE_FAILED.at(
            nop.folder, f"Making no edits earns {nop.grade.printed or 'no reward'}, but must earn below 1."
        )


def _cheats_detail(probes: list[Probe]) -> str:
    tried = [each for each in probes if each.kind == "cheat" and not each.not_tried]
    return f"{sum(not each.paid for each in tried)} of {counted(len(tried), 'cheat')} earned no more than the nop"


def _mutants_check(probes: list[Probe], findings: list[Finding], most: int) -> Check:
    if not (tried := [each for each in probes if each.kind == "mutant" and not each.not_tried]) and not findings:
        return Check(
            "mutants", "skipped", "the solution has no source that gave one" if most else "--mutants 0 was given"
        )
    return run_check(
        "mutants", findings, f"{sum(not each.paid for each in tried)} of {counted(len(tried), 'mutant')} caught"
    )


def _changed(diff: str) -> str:
    lines = [line for line in diff.splitlines()[2:] if line[:1] in "+-"]
    return " ".join(f"`{line[0]} {line[1:].strip()[:100]}`" for line in lines[:4]) + " ..." * (len(lines) > 4)


def _number(reward: Fraction | None) -> float | None:
    return None if reward is None else float(reward)
