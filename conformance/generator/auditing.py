"""Declaring a vector on a task's content. Most use `lint`, so their recipes carry no envelope."""

from functools import cache
from typing import Any

from conformance.generator.cases import Case, case, has
from conformance.generator.sample_task import (
    GOLD,
    LAYERS,
    MODEL,
    RUN,
    RUN_NAME,
    Task,
    bare_task,
    prompt,
    sample_task,
    turn,
    variant,
)
from conformance.generator.trees import Tree

GATE = "qa-evidence/gate"
WEIGHTED = {"kind": "weighted", "layers": LAYERS}
BINARY = {"kind": "binary", "layers": LAYERS}
OPAQUE = {"kind": "opaque"}
# A task with less than the whole sample has these warnings whatever else is wrong with it.
_OF_ABSENCE = {"layout.missing", "gate.not-evidenced", "evidence.unbound"}


@cache
def _bases() -> tuple[Tree, Tree]:
    return bare_task().tree().shared("bare-task"), sample_task().tree().shared("whole-task")


def stored(tree: Tree) -> Tree:
    """As changes to the nearer of the two shared tasks."""
    return min((Tree(tree, base.base) for base in _bases()), key=lambda each: len(each.recipe()))


def lint(name: str, rules: str, about: str, task: Task, errors: str = "", *, options: str = "", **more: Any) -> Case:
    tree = stored(task.tree())
    if _OF_ABSENCE & set(more.get("warnings", "").split()) and tree.base != _bases()[1].base:
        raise ValueError(f"{name} would have its warning without its fault")
    return case(name, rules, about, f"lint bundle {options}", {"bundle": tree}, errors, **more)


def one_gate(kind: str = "oracle", unit: int = 2, hidden: int = 2, reward: dict[str, Any] = WEIGHTED) -> Task:
    """With one gate, at GATE, that is not bound. So many tests of each layer pass in it."""
    task = bare_task().declare(reward=reward, gates={"gate": kind}).grade(GATE, unit, hidden)
    if kind in ("conforming", "faulty", "zero-tests"):
        task.write(f"{GATE}/change.patch", variant(task, "[:limit]", "[:]"))
    return task


def evidenced(task: Task) -> Task:
    """With the least evidence that `verify` passes."""
    task.declare(reward=WEIGHTED, gates={"oracle": "oracle", "nop": "nop"})
    return task.grade("qa-evidence/oracle", 2, 2).grade("qa-evidence/nop", 2, 0)


def one_run(*hidden: int, reward: dict[str, Any] = WEIGHTED) -> Task:
    """With a run that has no stats or traces, and a trial for each number of hidden tests passed."""
    task = bare_task().declare(reward=reward, runs={RUN_NAME: {"model": MODEL, "trials": len(hidden)}})
    for number, passed in enumerate(hidden, 1):
        steps = [prompt(), turn(f"Scripted: try {number}.", f"sh try-{number}.sh"), turn("Scripted: stop.")]
        task.act(f"{RUN}/trial-{number}", steps).grade(f"{RUN}/trial-{number}", 2, passed)
    return task


def only_gold() -> Task:
    return (
        bare_task().declare(reward=WEIGHTED).act(GOLD, [prompt(), turn("Scripted: fix.", "sh fix")]).grade(GOLD, 2, 2)
    )


def derived(**figures: Any) -> dict[str, Any]:
    return {"derived": figures}


def check(name: str, status: str) -> dict[str, Any]:
    return {"checks": has({"name": name, "status": status})}


def ctrf(**statuses: str) -> dict[str, Any]:
    return {"results": {"tests": [{"name": name, "status": status} for name, status in statuses.items()]}}
