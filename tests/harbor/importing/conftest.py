import json
import shutil

import pytest

import bundlekit
from tests.support import Outcome
from tests.support.jobs import Job
from tests.support.tasks import TaskBundle


@pytest.fixture(scope="session")
def bare_once(tmp_path_factory, key):
    task = TaskBundle.example(tmp_path_factory.mktemp("bare") / "task-001", key)
    manifest = json.loads(task.remove("qa-evidence").remove("trajectories").read("manifest.json"))
    kept = {key: value for key, value in manifest.items() if key not in ("gates", "runs", "calibration", "claims")}
    return task.write("manifest.json", json.dumps(kept))


@pytest.fixture
def bare(bare_once, tmp_path, key):
    """A task with no evidence and no trials."""
    return TaskBundle(shutil.copytree(bare_once.path, tmp_path / "task-001"), key)


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path / "jobs/first")


@pytest.fixture
def take(bare, job):
    """Import a job into the bare task."""
    return lambda source=job, into=bare, **options: Outcome(bundlekit.import_job(source, into, **options))
