"""What `record` and `replay` rely on in any runner."""

import json
from concurrent.futures import Future

import pytest

from bundlekit._bundle.load import load
from bundlekit._gates.engine import Engine
from bundlekit._gates.host_runner import HostRunner
from bundlekit._gates.runner import CannotRun, RunOptions, Submission
from bundlekit._gates.side_by_side import Capacity
from bundlekit._task.manifest import parse_task_manifest
from bundlekit._task.task import Task
from bundlekit._util.limits import Limits


@pytest.fixture
def prepared(graded):
    graded.grading('ls; touch leftover; echo 0.25 > "$BUNDLEKIT_LOGS/reward.txt"')
    runner = HostRunner(graded.path, RunOptions(sandbox=False), Capacity(1))
    with load(graded.path, Limits()) as loaded:
        task = Task(loaded.snapshot, parse_task_manifest(json.loads(graded.read("manifest.json"))), Limits())
        with runner.prepare(task) as prepared:
            yield prepared


def test_each_submission_starts_from_a_fresh_copy(prepared):
    solved = prepared.run(Submission(patches=("env/solution/canonical.patch",)))
    untouched = prepared.run(Submission())
    assert (solved.log.split()[-1], untouched.log.split()[-1]) == (b"1.0000", b"0.5000")
    assert b"leftover" not in untouched.log
    assert solved.start_hash != untouched.start_hash


def test_a_run_returns_its_result_files_and_what_it_ran_on(prepared):
    output = prepared.run(Submission())
    assert output.files == {"reward.txt": b"0.25\n"}
    assert (prepared.platform.ran_on, prepared.platform.sandbox, output.timed_out) == ("host", None, None)


def test_a_submission_that_cannot_be_made_is_not_graded(prepared):
    with pytest.raises(CannotRun, match=r"solve\.sh"):
        prepared.run(Submission(run_solve_script=True))


@pytest.mark.parametrize(
    "said",
    [
        'reading image "1f": locating image with ID "1f": image not known',
        'reading data blob size "manifest" for "1f": size is not known',
        'locating item named "manifest" for image with ID "1f" (consider removing the image): file does not exist',
        "a prune operation is already running",
    ],
)
def test_clean_up_that_meets_another_is_tried_again(tmp_path, said):
    calls, program = tmp_path / "calls", tmp_path / "docker"
    program.write_text(
        f"#!/bin/sh\necho $1 >> {calls}\n[ $(wc -l < {calls}) != 2 ] || {{ echo '{said}' >&2; exit 1; }}\n"
    )
    program.chmod(0o755)
    Engine(str(program), Future()).remove_image("localhost/bundlekit-1")
    assert calls.read_text().split() == ["rmi", "image", "image"]
