"""Handing tasks and traces to a trainer."""

from collections.abc import Iterator
from typing import Any

from conformance.generator import Case, Tree, case, pack, sign
from conformance.generator.auditing import evidenced, one_gate, one_run, stored
from conformance.generator.cases import TRUST
from conformance.generator.sample_task import REPO, RUN, Task, bare_task
from conformance.generator.sealing import lines

PROFILES = "envelope content task export"
DIFFERS, NOTHING = "export.differs", {"out": None}


def _export(name: str, rules: str, about: str, task: Task, to: str = "harbor", trust: str = TRUST, **more: Any) -> Case:
    inputs = {"bundle": sign(stored(task.tree()))}
    return case(name, rules, about, f"export bundle --to {to} -o out {trust}", inputs, **more)


def _holding(tree: Tree) -> dict[str, Any]:
    return {"out/sample": {"entries": lines(tree).decode().splitlines()}}


def refusal_cases() -> Iterator[Case]:
    about = "A task that fails is not exported."
    yield _export("failed-gate", "EXP-1", about, one_gate("nop"), errors="gate.failed", files=NOTHING)
    about = "With no key to trust, nothing is exported."
    yield _export("no-trust", "EXP-1", about, evidenced(bare_task()), trust="", verdict="incomplete", files=NOTHING)
    absent: dict[str, Any] = {"verdict": "incomplete", "warnings": "evidence.absent", "files": NOTHING}
    yield _export("no-evidence", "EXP-1 GATE-7", "A task with no gates is not exported.", bare_task(), **absent)
    empty: dict[str, Any] = {"verdict": "incomplete", "warnings": "export.empty", "files": NOTHING}
    yield _export("no-rows", "EXP-1", "There is no trace to export.", evidenced(bare_task()), "traces", **empty)


def content_cases() -> Iterator[Case]:
    files = _holding(evidenced(bare_task()).tree().at("env"))
    yield _export("task", "EXP-2", "The exported task is env/.", evidenced(bare_task()), files=files, without=DIFFERS)
    task = evidenced(bare_task()).link(f"{REPO}/report.md", "../../../qc-report.md")
    yield _export("link-out", "EXP-2", "A link that leaves env/ is left out.", task, files=files, warnings=DIFFERS)
    task, files = evidenced(bare_task()).remove("env/tests/test.sh"), {"out/sample/tests/test.sh": {}}
    yield _export("only-run-sh", "EXP-2", "A test.sh is added.", task, files=files, notes=DIFFERS)
    task = evidenced(one_run(0))
    task.write_rows(RUN, [row | {"note": "extra"} for row in task.rows(RUN)])
    yield _export("other-column", "EXP-2", "A column outside the schema is left out.", task, "traces", notes=DIFFERS)

    task = evidenced(bare_task()).write("env/task.toml", '[task]\nname = "example/same"\n')
    twin = evidenced(bare_task("twin", 1)).write("env/task.toml", task.files["env/task.toml"])
    command, inputs = f"export pack --to harbor -o out {TRUST}", {"pack": sign(pack(task.tree(), twin.tree()))}
    about = "Two tasks have one Harbor name."
    yield case("same-name", "EXP-3", about, command, inputs, warnings="export.unloadable", profiles="pack")
