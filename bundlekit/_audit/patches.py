"""The `patches` check: the solution, the gold patch and the gates' variants apply, and each changes something."""

from collections.abc import Iterator

from bundlekit._audit.check import (
    Caveat,
    CheckResult,
    ContentCheck,
    absent_gates,
    absent_holding,
    absent_link_targets,
    absent_touching,
)
from bundlekit._findings.content_codes import GATE_NOT_EVIDENCED, PATCH_DOES_NOT_APPLY, PATCH_NOT_CHECKED
from bundlekit._findings.delivery_codes import LIMIT_EXCEEDED
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import REPO
from bundlekit._report.sections import Derived
from bundlekit._task.patch_apply import LineEndingError
from bundlekit._task.patch_parser import PatchTooCostly
from bundlekit._task.run_record import CHANGE
from bundlekit._task.solution import (
    CANONICAL,
    PATCH_SUFFIXES,
    VARIANT_KINDS,
    Attempt,
    attempt,
    is_already_solved,
    is_present,
    repeated_variants,
    repo_tree,
    solution,
    solution_patch,
    variant,
)
from bundlekit._task.task import ENV, GOLD, SOLUTION, Task, role_of
from bundlekit._util.limits import option_for
from bundlekit._util.units import first_few

GOLD_PATCH = f"{GOLD}/diff.patch"
_NAMES_SHOWN = 3
_ADD_A_VARIANT = f"Save the variant as {CHANGE}, a diff from the solved repo, and run `bundlekit record`."


def check_patches(task: Task) -> CheckResult:
    solutions = _solutions(task)
    variants = {
        f"{folder}/{CHANGE}": variant(task, folder)
        for folder, kind in task.gate_folders().items()
        if kind in VARIANT_KINDS
    }
    findings = [
        *_patches_apply(solutions, "the repo"),
        *_solutions_change_something(solutions),
        *_patches_apply(variants, "the solved repo"),
        *_variants_prove_something(task),
        *_other_gates_have_no_variant(task),
        *_other_patches_parse(task),
    ]
    derived = Derived(patch_files=solution(task)[0].file_count)
    if reason := _why_skipped(task):
        caveat = Caveat("solution not applied", is_about_missing_files=True)
        return CheckResult(findings, reason, skipped=True, caveats=[caveat], derived=derived)
    applied = [each for each in (*solutions.values(), *variants.values()) if each.applied]
    detail = "1 patch applies" if len(applied) == 1 else f"{len(applied)} patches apply"
    partly = any(finding.code == PATCH_NOT_CHECKED.code for finding in findings)
    return CheckResult(findings, detail, caveats=[Caveat("patches checked in part")] if partly else [], derived=derived)


def _why_skipped(task: Task) -> str:
    if repo_tree(task) is None:
        return f"there is no {REPO} to apply a patch to, so patches were only parsed"
    if solution_patch(task) is None:
        return f"there is no {CANONICAL}, nor one other patch in its place"
    return "the repo already holds the solution" if is_already_solved(task) else ""


def _solutions(task: Task) -> dict[str, Attempt]:
    """The canonical and gold patches. If the repo is already solved, the `leaks` check reports it."""
    if is_already_solved(task):
        return {}
    attempts = {path: solution(task)[0]} if (path := solution_patch(task)) else {}
    if is_present(task, GOLD_PATCH):
        attempts[GOLD_PATCH] = attempt(task, GOLD_PATCH, repo_tree(task))[0]
    return attempts


def _patches_apply(attempts: dict[str, Attempt], base: str) -> Iterator[Finding]:
    for path, each in attempts.items():
        if isinstance(each.error, PatchTooCostly):
            hint = f"If you expect this much, raise the limit with {option_for('max_document_size')}."
            yield LIMIT_EXCEEDED.at(path, str(each.error), hint)
        elif isinstance(each.error, LineEndingError):
            hint = "Run `git init` in the Dockerfile, or make the patch again with the file marked `-text`."
            yield PATCH_DOES_NOT_APPLY.at(path, str(each.error), hint)
        elif each.error:
            hint = f"Make it again as a diff from {base}: `git diff --binary --output=FILE`."
            yield PATCH_DOES_NOT_APPLY.at(path, str(each.error), hint)
        elif each.unchecked:
            names = first_few(each.unchecked, _NAMES_SHOWN)
            cause = 'a patch says only "Binary files differ", or names a submodule\'s commit'
            yield PATCH_NOT_CHECKED.at(path, f"The change to {names} cannot be checked: {cause}.")


def _solutions_change_something(attempts: dict[str, Attempt]) -> Iterator[Finding]:
    for path, each in attempts.items():
        if not (each.error or each.effect or each.unchecked):
            yield PATCH_DOES_NOT_APPLY.at(path, "It changes nothing, so it solves nothing.")


def _variants_prove_something(task: Task) -> Iterator[Finding]:
    for folder, kind in task.gate_folders().items():
        if kind not in VARIANT_KINDS:
            continue
        path, each = f"{folder}/{CHANGE}", variant(task, folder)
        if not is_present(task, path):
            yield _proves_nothing(path, f"The {kind} gate has no {CHANGE}, so it proves nothing.")
        elif not (each.error or each.effect):
            change = "holds no change that can be applied" if each.unchecked else "changes nothing"
            yield _proves_nothing(path, f"It {change}, so the {kind} gate proves nothing.")
        elif first := repeated_variants(task).get(folder):
            message = f"It has the same effect as {first}/{CHANGE}, so the two gates are one."
            yield _proves_nothing(path, message, "Remove one of them, or give it a change of its own.")


def _other_gates_have_no_variant(task: Task) -> Iterator[Finding]:
    for folder, kind in task.gate_folders().items():
        path = f"{folder}/{CHANGE}"
        if kind in VARIANT_KINDS or not is_present(task, path):
            continue
        each = attempt(task, path, None)[0]
        if each.error or each.effect or each.unchecked:
            message = f"A gate of the kind {kind} is run with no further change, yet this one has a {CHANGE}."
            yield _proves_nothing(path, message, "Remove the patch, or declare the gate as conforming or faulty.")


def _other_patches_parse(task: Task) -> Iterator[Finding]:
    """Only solve.sh knows how a step's patch, or one of several, is used. So a fault in one is a warning."""
    for entry in task.snapshot.under(ENV):
        path = entry.path
        if path.lower().endswith(PATCH_SUFFIXES) and role_of(path) == "solution" and path != solution_patch(task):
            each = attempt(task, path, None)[0]
            if each.error:
                yield PATCH_NOT_CHECKED.at(path, str(each.error))
            else:
                yield from _patches_apply({path: each}, "the repo")


def _proves_nothing(path: str, message: str, hint: str = _ADD_A_VARIANT) -> Finding:
    return GATE_NOT_EVIDENCED.at(path, message, hint, severity="error")


def _absent_patches(task: Task) -> list[str]:
    """The absent parts that may hold the gold patch or a step's solution."""
    steps = [part for part in absent_touching(task, f"{ENV}/steps") if role_of(f"{part}/x") in ("solution", "other")]
    return [*steps, *absent_holding(task, GOLD)]


def _is_due_to_absence(task: Task, finding: Finding) -> bool:
    if finding.code == PATCH_DOES_NOT_APPLY.code and absent_touching(task, REPO):
        return True
    is_about_a_patch = finding.code in (PATCH_DOES_NOT_APPLY.code, GATE_NOT_EVIDENCED.code)
    return is_about_a_patch and task.snapshot.lacks(task.followed(finding.path))


CHECK = ContentCheck(
    "patches",
    check_patches,
    codes=[PATCH_DOES_NOT_APPLY, PATCH_NOT_CHECKED],
    needs=[REPO, SOLUTION, _absent_patches, absent_gates, absent_link_targets],
    quotes=True,
    runs_without_parts=True,
    is_due_to_absence=_is_due_to_absence,
)
