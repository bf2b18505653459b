import os
import shutil
import subprocess
import sys
import tempfile
import time

import pytest

import bundlekit
from bundlekit._cli.main import run
from bundlekit._gates.processes import CappedLog
from bundlekit._task.grading import MAX_LAYERS, parse_log
from tests.gates.graded import BROKEN, SOLVED, is_held
from tests.support.tasks import REPO, diff

WRONG = diff("calc.sh", SOLVED, SOLVED.replace("+", "-"))


def test_evidence_is_bound_and_the_manifest_keeps_its_fields(graded):
    graded.declare(shelf="café").variant("minus", "faulty", WRONG).recorded()
    assert graded.json("manifest.json")["gates"] == {"minus": "faulty", "oracle": "oracle", "nop": "nop"}
    assert graded.json("manifest.json")["shelf"] == "café"
    assert graded.read("qa-evidence/minus/change.patch") == WRONG.encode()
    assert graded.read(f"{REPO}/calc.sh") == BROKEN.encode()
    gates = graded.sealed().verify().report.derived.gates
    assert {(gate.name, gate.score, gate.bound) for gate in gates} == {
        ("oracle", "2/2", True),
        ("nop", "1/2", True),
        ("minus", "1/2", True),
    }


def test_one_gate_alone_is_run_and_declared(graded):
    assert run(["record", str(graded.path), "--gate", "nop", "--no-sandbox", "-q"]) == 0
    assert os.listdir(graded / "qa-evidence") == list(graded.json("manifest.json")["gates"]) == ["nop"]


@pytest.mark.parametrize("options", [{"gate": "other"}, {"repeat": 0}, {"timeout": 0}, {"timeout": float("nan")}])
def test_wrong_usage(graded, options):
    with pytest.raises(bundlekit.UsageError):
        graded.record(**options)


def test_verdict_is_that_of_the_gates(graded):
    assert graded.variant("minus", "conforming", WRONG).record().paths("gate.failed") == {"qa-evidence/minus"}


def test_grader_that_stops_early_leaves_no_reward(graded):
    outcome = graded.recorded().grading("set -e; false").record()
    assert "gate.failed" in outcome.errors
    assert not (graded / "qa-evidence/nop/reward.txt").exists()


def test_patch_that_does_not_apply_leaves_its_gate_alone(graded):
    outcome = graded.variant("odd", "faulty", diff("calc.sh", "a\n", "b\n")).record()
    assert outcome.errors == {"patch.does-not-apply"}
    assert os.listdir(graded / "qa-evidence/odd") == ["change.patch"]


def test_patch_makes_executables_and_removes_emptied_folders(graded):
    new = "diff --git a/bin/x b/bin/x\nnew file mode 100755\n--- /dev/null\n+++ b/bin/x\n@@ -0,0 +1 @@\n+true\n"
    gone = "diff --git a/old/y b/old/y\ndeleted file mode 100644\n--- a/old/y\n+++ /dev/null\n@@ -1 +0,0 @@\n-y\n"
    graded.write(f"{REPO}/old/y", "y\n").variant("moved", "conforming", new + gone)
    assert "moved" in graded.grading("[ -x bin/x -a ! -e old ] && echo moved").recorded().log("moved")


def test_repeats_start_from_the_same_bytes(graded):
    graded.grading("[ -e stain ] && exit; touch stain").recorded(repeat=3)
    oracle, nop = (graded.json(f"qa-evidence/{gate}/run.json")["repeats"] for gate in ("oracle", "nop"))
    assert oracle == [oracle[0]] * 3
    assert oracle[0]["start"] != nop[0]["start"] == bundlekit.hash(graded / REPO).tree_hash


def test_repeats_that_disagree_are_flaky(graded, tmp_path):
    graded.grading(f"mkdir {tmp_path}/once || echo 'add() {{ :; }}' >> calc.sh")
    assert graded.record(gate="oracle", repeat=2).errors == {"evidence.flaky"}


def test_solve_script_stands_in_for_a_patch_but_cannot_change_the_grader(graded):
    script = f"cat > calc.sh <<'E'\n{SOLVED}E\nmkdir ../../tests; echo 'echo tampered' > ../../tests/run.sh\n"
    graded.remove("env/solution/canonical.patch").write("env/solution/solve.sh", script)
    graded.variant("minus", "faulty", WRONG).grading("ls ../..").recorded()
    assert "solution" not in graded.log() + graded.log("nop")


def test_cold_cache_drops_the_caches_that_the_repo_ships(graded):
    graded.write(f"{REPO}/.cache/warm", "").grading("ls -a").declare(gates={"cold": "cold-cache"}).recorded()
    assert ".cache" in graded.log()
    assert ".cache" not in graded.log("cold")
    assert graded.json("qa-evidence/cold/run.json").items() >= {"ran_on": "host", "cold_cache": True}.items()


def test_environment_is_clean_and_no_host_path_ships(graded, monkeypatch, tmp_path):
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    graded.write("env/task.toml", '[verifier.env]\nA = "${DEPLOY_TOKEN}"\nB = "${DEPLOY_TOKEN:-spare}"\n')
    graded.grading("env").recorded()
    assert "B=spare" in graded.log()
    assert "PWD=/task/env/environment/repo\n" in graded.log()
    shipped = b"".join(graded.contents().values()).decode()
    assert not [text for text in ("hunter2", str(tmp_path), os.path.expanduser("~/")) if text in shipped]


def test_time_limit_ends_every_process(graded, tmp_path):
    os.mkfifo(fifo := tmp_path / "held")
    outcome = graded.grading(f"set -m; sleep 60 <>{fifo} & sleep 60 <>{fifo}").record(gate="nop", timeout=0.5)
    assert "--timeout" in outcome.said("replay.not-run")
    assert outcome.verdict == "incomplete"
    assert any(not is_held(fifo) or time.sleep(0.05) for _ in range(100))


def test_leftovers_harm_nothing(graded, tmp_path, monkeypatch):
    (mine := tmp_path / "mine").mkdir()
    (mine / "note").write_text("private")
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    mess = f"""ln -s {mine}/note "$BUNDLEKIT_LOGS/ctrf.json"; mkfifo "$BUNDLEKIT_LOGS/junit.xml"; ln -s {mine} out
mkdir -p shut/in {"d/" * 1100}; chmod 0 shut; sleep 60 &"""
    graded.grading(after=mess).recorded(gate="nop")
    assert sorted(os.listdir(graded / "qa-evidence/nop")) == ["reward.txt", "run.json", "verifier-run.log"]
    assert (mine / "note").read_text() == "private"
    assert not os.listdir(temporary)


def test_test_results_are_kept_while_the_grader_writes_them(graded):
    graded.grading(after="echo '<testsuites/>' > junit.xml").record(gate="nop")
    assert "junit.xml" in graded.json("qa-evidence/nop/run.json")["files"]
    assert not (graded.grading().recorded(gate="nop") / "qa-evidence/nop/junit.xml").exists()


def test_prose_is_left_alone_and_tables_are_current(graded):
    before, after = b"\xef\xbb\xbf# Mine\r\n<!-- bundlekit:begin -->", b"<!-- bundlekit:end -->\r\nStill mine \xe9"
    graded.write("qc-report.md", before + b"stale" + after).variant("a|<b>", "faulty", WRONG).recorded()
    report = graded.read("qc-report.md")
    assert report.startswith(before) and report.endswith(after)
    assert b"stale" not in report
    assert rb"| a\|\<b\> | faulty | below 1 | 1/2 |" in report
    assert graded.contents() == graded.recorded().contents()


def test_document_with_one_marker_is_not_touched(graded):
    text = b"<!-- bundlekit:begin -->\nMine\n"
    assert graded.write("qc-report.md", text).record().paths("layout.invalid") == {"qc-report.md"}
    assert graded.read("qc-report.md") == text


def test_evidence_is_not_written_through_a_link(graded):
    with pytest.raises(bundlekit.UsageError, match="link"):
        graded.link("qa-evidence/nop", "../env/tests").record()


def test_excluded_evidence_is_an_error(graded):
    assert "layout.missing" in graded.declare(exclude=["qa-evidence"]).record().errors


def test_what_cannot_run_is_no_pass(graded):
    report = graded.grading("no-such-tool || rm calc.sh").record(gate="nop").report
    assert (report.verdict, report.checks[0].status) == ("incomplete", "skipped")
    assert graded.remove(REPO).record().verdict == "incomplete"


@pytest.mark.parametrize("script", [None, "#!/bin/sh\necho no namespaces; exit 1\n"])
def test_refuses_without_a_working_bubblewrap(graded, tmp_path, monkeypatch, script):
    (tools := tmp_path / "tools").mkdir()
    (tools / "bash").symlink_to(shutil.which("bash"))
    if script:
        (tools / "bwrap").write_text(script)
        (tools / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tools))
    with pytest.raises(bundlekit.BundlekitError, match="--no-sandbox"):
        bundlekit.record(graded)
    assert not (graded / "qa-evidence").exists()


def test_capped_log_keeps_both_ends_and_the_results_between():
    log, noise = CappedLog(4000), b"noise\n" * 5000
    for data in (b"first\n", noise, b"Test Results: 1 passed, 0 failed\n", noise, b"x" * 9000, b"\nlast\n"):
        log.write(data)
    kept = log.content()
    assert len(kept) < 4100
    assert kept.startswith(b"first\n") and kept.endswith(b"last\n")
    assert b"\nTest Results: 1 passed, 0 failed\n" in kept


COUNTS = b"Test Results: %d passed, %d failed (unit)\n"
TALK = {
    "capitals": (COUNTS % (1, 2)).upper(),
    "colours and tabs": b"Test\x1b[1m\tResults: 1 passed, 2 failed\nREW\x1b[0mARD: 0.5\n",
    "long start": b"." * 300 + COUNTS % (1, 2),
    "line longer than is kept": b"." * 1980 + COUNTS % (1, 2),
    "progress bar": b"50%\r" * 500 + b"REWARD: 0.5\r" + b"60%\r" * 500,
    "long end": b"REWARD: 0.5 " + b"." * 300 + b"\n",
    "after much like it": b"echo REWARD\n" * 200 + COUNTS % (1, 2) + b"REWARD: 1\n" * 200 + b"REWARD: 0.5\n",
    "running totals": b"".join(COUNTS % (n * 7 % 200 + 1, n * 11 % 199) for n in range(1, 201)),
    "dispute": COUNTS % (1, 5) * 50 + COUNTS % (2, 3),
    "reward taken back": COUNTS % (1, 2) + b"REWARD: 1\n" * 200 + b"REWARD:\n",
}


def capped(output):
    log = CappedLog(4000)
    log.write(output)
    assert log.dropped
    return log.content()


@pytest.mark.parametrize("talk", TALK)
def test_capped_log_is_read_as_the_whole_output_would_be(talk):
    for before in (0, 150, 400):
        output = b"noise\n" * before + TALK[talk] + b"noise\n" * 600
        assert parse_log(capped(output)) == parse_log(output) != parse_log(b"")
        assert len(capped(output)) < 4000


def test_capped_log_stays_flooded():
    output = b"".join(b"Test Results: 1 passed, 0 failed (%d)\n" % n for n in range(3 * MAX_LAYERS))
    kept = capped(b"noise\n" * 400 + output + b"noise\n" * 600)
    assert parse_log(kept) == parse_log(output) and kept.count(b"Test") == MAX_LAYERS + 1


def test_setup_that_fails_is_a_warning(graded):
    outcome = graded.write("env/tests/setup.sh", "exit 1\n").record(gate="oracle")
    assert (outcome.errors, outcome.paths("replay.setup-failed")) == (set(), {"qa-evidence/oracle"})


SHIM = "cd /app; bash /tests/run.sh | tee /dev/stderr | sed -n 's/^REWARD: //p' > /logs/verifier/reward.txt\n"


def test_host_goes_through_test_sh_and_solve_sh(graded):
    graded.write("env/tests/test.sh", SHIM).write("env/solution/solve.sh", "cd /app; cp /solution/calc.sh .")
    assert graded.write("env/solution/calc.sh", SOLVED).recorded().read("qa-evidence/nop/reward.txt") == b"0.5000\n"
    assert "solve.sh earns 0.5" in graded.write("env/solution/solve.sh", "exit 1").record().said("gate.failed")
    graded.remove("env/solution/solve.sh").write("env/tests/test.sh", "echo 1 > /logs/verifier/reward.txt")
    assert "qa-evidence/nop" in graded.record().paths("gate.failed")


def test_reward_that_is_only_printed_is_none(graded):
    assert "gate.failed" in graded.write("env/tests/test.sh", "bash /tests/run.sh").record().errors


@pytest.mark.parametrize(("broken", "cause"), [("no-such-tool || exit", "no-such-tool"), ("sleep 60", "did not end")])
def test_broken_machine_keeps_the_evidence(graded, tmp_path, broken, cause):
    check = f"if [ -e {tmp_path}/broken ]; then {broken}; fi"
    before = (graded.grading(after=check) if "sleep" in broken else graded.grading(check)).recorded().contents()
    (tmp_path / "broken").touch()
    report = graded.record(timeout=0.5 if "sleep" in broken else 60).report
    assert (report.verdict, cause in report.findings[0].message, graded.contents()) == ("incomplete", True, before)


def test_results_past_the_limit_are_named(graded):
    outcome = graded.grading('truncate -s 33M "$BUNDLEKIT_LOGS/ctrf.json"').record(gate="nop")
    assert outcome.paths("replay.results-missing") == {"qa-evidence/nop/ctrf.json"}


def test_grader_ends_when_record_is_killed(graded, tmp_path):
    os.mkfifo(fifo := tmp_path / "held")
    graded.grading(f"sleep 60 <>{fifo}")
    with subprocess.Popen([sys.executable, "-m", "bundlekit", "record", graded.path, "--no-sandbox"]) as process:
        assert any(is_held(fifo) or time.sleep(0.05) for _ in range(600))
        process.kill()
    assert any(not is_held(fifo) or time.sleep(0.05) for _ in range(600))
