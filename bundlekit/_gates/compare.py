"""How a rerun differs from the evidence. Times, and the rest of a log's text, are free to."""

from collections.abc import Iterator

from bundlekit._findings.errors import Refusal
from bundlekit._task.evidence.grading import Grade, grade, layer_counts, same_reward
from bundlekit._task.evidence.logs import Counts, Log
from bundlekit._task.evidence.test_results import CTRF, JUNIT, Results, parse_ctrf, parse_junit
from bundlekit._task.task import Task


def differences(task: Task, rerun: Task, folder: str) -> Iterator[str]:
    was, now = grade(task, folder), grade(rerun, folder)
    if not _same_reward(was, now):
        yield f"The evidence has {_reward_text(was)}, but the rerun gave {_reward_text(now)}."
    before, after = (layer_counts(task.manifest.reward, each.log or Log()) for each in (was, now))
    # An opaque reward needs no counts, so evidence without any claims none.
    for layer in {**before, **after} if before or was.score else ():
        if before.get(layer) != after.get(layer):
            counts = _counts_text(before.get(layer)), _counts_text(after.get(layer))
            yield f"{f'Layer {layer}' if layer else 'Its log'}: {counts[0]} in the evidence, {counts[1]} in the rerun."
    yield from _test_differences(_results(task, folder), _results(rerun, folder))


def _same_reward(was: Grade, now: Grade) -> bool:
    if not same_reward(was.printed, now.printed):
        return False
    # Rounding may explain a difference between opaque rewards, but never turns less into a full pass.
    return was.reward == now.reward or (not was.score and 1 not in (was.reward, now.reward))


def _test_differences(was: Results | None, now: Results | None) -> Iterator[str]:
    """Only tests that both name are compared, since a name can hold a path or a time."""
    if was and now:
        for name, status in was.by_name.items():
            if now.by_name.get(name, status) != status:
                yield f"The test {name[:200]!r}: {status} in the evidence, {now.by_name[name]} in the rerun."


def _results(task: Task, folder: str) -> Results | None:
    try:
        if task.snapshot.is_file(path := f"{folder}/{CTRF}"):
            return parse_ctrf(task.snapshot.read(path), task.limits, path)
        return parse_junit(task.snapshot.open(path)) if task.snapshot.is_file(path := f"{folder}/{JUNIT}") else None
    except (ValueError, Refusal):
        return None


def _reward_text(result: Grade) -> str:
    if result.printed is None:
        return "no reward"
    return f"the reward {result.printed}" + (f" ({result.score})" if result.score else "")


def _counts_text(counts: Counts | None) -> str:
    return f"{counts.passed} passed and {counts.failed} failed" if counts else "no results"
