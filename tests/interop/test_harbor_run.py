"""The container runner gives the rewards that real Harbor gives."""

import shutil
import tempfile
from pathlib import Path

import pytest

import bundlekit
from benchmarks.harbor import harbor_rewards, harbor_run, offline_copy
from tests.interop.harbor_tasks import NOP_REWARDS, TASKS, write_task
from tests.interop.support import need, run


@pytest.fixture
def shared_folder():
    """Harbor mounts its logs, so the engine's user must be able to reach them."""
    (folder := Path(tempfile.mkdtemp())).chmod(0o777)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("engine", ["docker", "podman"], indirect=True)
@pytest.mark.parametrize("name", TASKS)
def test_rewards_show_harbors_order(engine, tmp_path, name):
    bundlekit.init(tmp_path / "task", from_task=write_task(name, tmp_path / name), producer="Vendor", license="MIT")
    report = bundlekit.record(tmp_path / "task")
    assert report, report.findings
    assert {gate.name: gate.reward for gate in report.derived.gates} == {"oracle": 1, "nop": NOP_REWARDS[name]}


@pytest.mark.parametrize("agent", ["oracle", "nop"])
def test_harbor_gives_the_same(engine_alone, tmp_path, shared_folder, agent):
    need("docker-compose")
    for name in TASKS:
        offline_copy(write_task(name, tmp_path / name), shared_folder / "tasks" / name)
    run(*harbor_run(shared_folder / "tasks", agent, shared_folder / "jobs", tmp_path), "--n-concurrent=1")
    expected = {name: {"reward": 1 if agent == "oracle" else NOP_REWARDS[name]} for name in TASKS}
    assert dict(harbor_rewards(shared_folder / "jobs")) == expected
