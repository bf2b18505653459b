import json
import subprocess
import sys

from tests.support.tasks import HIDDEN_TESTS, REPO, RUN

# A new interpreter may fork. The tiny store makes every process read the one file of spilled contents.
SCRIPT = """
import sys, bundlekit
from bundlekit._audit import registry
from bundlekit._integrity import snapshot

registry._WORTH_A_FORK = snapshot._IN_MEMORY = 0
print(bundlekit.lint(sys.argv[1], jobs=2).to_json())
"""


def test_checks_side_by_side_report_what_they_do_in_turn(task):
    task.write(f"{REPO}/notes.txt", HIDDEN_TESTS).write("log", "ghp_" + "q7Lw2Zx9Kd4Rt8Bn3Vm6Hs1Jc5Fy0Gp7Ua2E")
    task.write(f"{RUN}/traces.jsonl", "{}\n")
    in_turn = task.lint(jobs=1)
    assert {"leak.tests", "secret.found", "traces.mismatch"} <= in_turn.errors
    done = subprocess.run([sys.executable, "-c", SCRIPT, task.path], capture_output=True, check=True)
    assert json.loads(done.stdout) == json.loads(in_turn.report.to_json())
