"""The files that `init` adds where they are absent. They claim nothing about the task."""

from bundlekit._task.evidence.run_record import RUN_RECORD
from bundlekit._task.harbor.env import TASK_TOML, harbor_config
from bundlekit._task.task import EVIDENCE, TESTS, TRAJECTORIES, Task

_README = """\
# {id}

<!-- Describe the task: where it comes from, what the agent must do, and how it is graded. -->

| Part | Holds |
|---|---|
| `manifest.json` | What the producer declares. |
{parts}| `qc-report.md` | The results of the gates, and notes on the review. |
| `reproduction-kit.md` | How to rerun the gates. |

To check a signed delivery, run this in its folder, with the producer's public key:

```sh
bundlekit verify . --trust KEY.pub
```
"""
_PARTS = {
    "env": "The task, in Harbor's layout.",
    EVIDENCE: "The log and reward of each gate.",
    TRAJECTORIES: "Runs of agents on the task.",
}
_QC_REPORT = """\
# Quality report: {id}

<!-- Say who reviewed the task, how, and what they found. `bundlekit record` adds the results of the gates. -->
"""
_KIT = """\
# Reproducing {id}

<!-- List the tools and versions that the grader needs. `bundlekit record` adds the commands. -->
"""
_TASK_TOML = 'schema_version = "1.4"\n'
TEST_SHIM = r"""#!/bin/bash
# Harbor reads the reward from a file. There is no `set -e`, since failed tests must still be given their reward.
run() { read -r first < "$1"; [[ $first == '#!'* && $first != */sh ]] || first='#!bash'; ${first#??} "$1"; }
mkdir -p /logs/verifier
log=/logs/verifier/verifier-run.log
rm -f "$log" /logs/verifier/reward.txt /logs/verifier/reward.json
if [ -f /tests/setup.sh ]; then run /tests/setup.sh; fi
# Not through a pipe, which a server that the tests leave running would hold open.
run /tests/run.sh >> "$log" 2>&1
cat "$log"
export LC_ALL=C
line='^[][0-9TZ:.,+/[:space:]-]*REWARD:[[:space:]]*\([^[:space:]]*\).*'
reward=$(tr '\r' '\n' < "$log" | sed -n -e $'s/\e\\[[0-?]*[@-~]//g' -e "s|$line|\\1|p" | tail -n 1)
if [[ $reward =~ ^[-+.0-9eE]+$ ]]; then echo "$reward" > /logs/verifier/reward.txt; fi
"""


def stubs(task: Task) -> dict[str, str]:
    """Text by path, whether or not the path is taken."""
    snapshot, name = task.snapshot, task.manifest.id
    parts = "".join(f"| `{folder}/` | {text} |\n" for folder, text in _PARTS.items() if snapshot.under(folder))
    documents = {
        "README.md": _README.format(id=name, parts=parts),
        "qc-report.md": _QC_REPORT.format(id=name),
        "reproduction-kit.md": _KIT.format(id=name),
    }
    # A new file in env/ would make bound evidence stale.
    runs = (*snapshot.under(EVIDENCE), *snapshot.under(TRAJECTORIES))
    if any(entry.path.endswith(f"/{RUN_RECORD}") for entry in runs):
        return documents
    needs_shim = snapshot.is_file(f"{TESTS}/run.sh") and not harbor_config(task).windows
    return documents | {TASK_TOML: _TASK_TOML} | ({f"{TESTS}/test.sh": TEST_SHIM} if needs_shim else {})
