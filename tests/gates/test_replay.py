import json
import os

import pytest

import bundlekit
from bundlekit._cli.main import run
from tests.gates.graded import BROKEN
from tests.support.tasks import REPO, diff


def test_honest_archive_replays(graded, capfd):
    archive = graded.recorded().packed()
    assert run(["replay", str(archive.path), "--trust", str(graded.key.public), "--no-sandbox", "--json"]) == 0
    report = json.loads(capfd.readouterr().out)
    assert "host's toolchain" in report["headline"]
    assert [check["status"] for check in report["checks"] if check["name"] == "replay"] == ["pass"]


def test_forged_oracle_verifies_but_does_not_replay(graded):
    graded.write("env/solution/canonical.patch", diff("calc.sh", BROKEN, BROKEN.replace("echo 0", "echo 1"))).record()
    assert graded.forged("oracle", 2).sealed().verify().verdict == "pass"
    before, outcome = graded.contents(), graded.replay()
    assert outcome.errors == {"replay.mismatch"}
    assert outcome.paths("replay.mismatch") == {"qa-evidence/oracle"}
    assert graded.contents() == before


def test_complaint_in_the_log_excuses_nothing_once_the_oracle_has_replayed(graded):
    graded.grading("no-such-tool").recorded().forged("nop", 0)
    assert graded.sealed().replay().errors == {"replay.mismatch"}


def test_counts_are_compared_even_when_the_reward_is_the_same(graded):
    graded.declare(reward={"kind": "opaque"}).recorded().unbound("nop")
    graded.write("qa-evidence/nop/verifier-run.log", graded.log("nop").replace("1 passed, 1", "9 passed, 9"))
    assert "9 passed" in graded.sealed().replay().said("replay.mismatch")


def test_rounding_makes_no_full_pass(graded):
    graded.declare(reward={"kind": "opaque"}).write("env/tests/run.sh", "echo REWARD: 0.999").record()
    graded.unbound("oracle").write("qa-evidence/oracle/verifier-run.log", "REWARD: 1.00\n")
    assert graded.write("qa-evidence/oracle/reward.txt", "1.00\n").sealed().replay().errors == {"replay.mismatch"}


def test_nothing_runs_unless_it_verifies_with_a_trusted_key(graded, other_key, tmp_path):
    graded.grading(f"touch {tmp_path}/ran").recorded().sealed()
    (tmp_path / "ran").unlink()
    assert graded.replay(trust=None).verdict == "incomplete"
    assert graded.replay(trust=other_key.public).errors == {"signature.untrusted"}
    assert graded.write("README.md", "added").replay().verdict == "fail"
    assert not (tmp_path / "ran").exists()


def test_missing_tool_is_incomplete(graded, tmp_path, monkeypatch):
    (tools := tmp_path / "tools").mkdir()
    (tools / "rare-tool").write_text("#!/bin/sh\n")
    (tools / "rare-tool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    graded.grading("rare-tool || exit").recorded().sealed()
    (tools / "rare-tool").unlink()
    outcome = graded.replay()
    assert outcome.verdict == "incomplete"
    assert "rare-tool" in outcome.said("replay.not-run")


def test_running_out_of_time_is_incomplete(graded, tmp_path):
    graded.grading(f"[ -e {tmp_path}/slow ] && sleep 60").recorded().sealed()
    (tmp_path / "slow").touch()
    assert graded.replay(timeout=0.2).verdict == "incomplete"


@pytest.mark.parametrize("lacking", ["gates", "repo"])
def test_task_with_nothing_to_rerun_is_incomplete(graded, lacking):
    if lacking == "repo":
        graded.recorded().unbound("oracle").unbound("nop").remove(REPO)
    outcome = graded.sealed().replay()
    assert (outcome.verdict, outcome.paths("replay.not-run")) == ("incomplete", {""})


def test_plain_files_are_incomplete(bundle):
    assert bundlekit.replay(bundle.sealed(), trust=bundle.key.public).verdict == "incomplete"
