"""The container runner, on a real engine. Each guard is tried on files and servers that the test has made."""

import json
import os
import re
import select
import signal
import socket
import subprocess
import tarfile
import time
import tomllib

import pytest

import bundlekit
from tests.gates.graded import BROKEN, SOLVED
from tests.interop.boxed import TEST, Boxed, in_use_by, left_by
from tests.interop.harbor_tasks import PYTHON, write_task
from tests.interop.support import BUNDLEKIT, run, shell
from tests.interop.support import bundlekit as bundlekit_command
from tests.support import Outcome
from tests.support.packs import Pack
from tests.support.tasks import diff

both_clients = pytest.mark.parametrize("engine", ["docker", "podman"], indirect=True)
PATCH = diff("calc.sh", BROKEN, SOLVED)


@pytest.fixture
def boxed(tmp_path, key, engine):
    yield Boxed.example(tmp_path / "calc", key)
    assert not left_by(engine)


def wait_for(condition):
    found = next(filter(None, (condition() or time.sleep(0.1) for _ in range(1200))), None)
    assert found
    return found


@both_clients
def test_record_and_replay(boxed):
    boxed.write("env/solution/solve.sh", "#!/bin/bash\ngit apply /solution/canonical.patch\n").recorded()
    record = boxed.json("qa-evidence/nop/run.json")
    assert (record["ran_on"], record["base_image"], record["engine"][:6]) == ("container", PYTHON, "Podman")
    assert re.fullmatch("sha256:[0-9a-f]{64}", record["image"])
    boxed.trials((2, diff("calc.sh", BROKEN, BROKEN.replace("echo 0", "echo 1"))), (2, PATCH))
    outcome = boxed.sealed().replay()
    assert (outcome.errors, outcome.paths("trials.regrade-mismatch")) == (
        {"trials.regrade-mismatch"},
        {"trajectories/run/trial-1"},
    )


FAULTS = {
    "test.sh always pays": (
        lambda task: task.write("env/tests/test.sh", "echo 1 > /logs/verifier/reward.txt"),
        "gate.failed",
        "nop is paid 1",
    ),
    "solve.sh fails": (lambda task: task.write("env/solution/solve.sh", "exit 1"), "gate.failed", "solve.sh earns 0.5"),
    "build fails": (lambda task: task.building("RUN ls /absent"), "image.build-failed", "/absent"),
    "build applies a malformed patch": (
        lambda task: task.building("RUN echo '@@ nonsense' | git apply"),
        "image.build-failed",
        "git apply",
    ),
    "repo is not copied": (
        lambda task: task.write("env/environment/Dockerfile", f"FROM {PYTHON}\nWORKDIR /app\n"),
        "patch.does-not-apply",
        "/app in the image",
    ),
    "set -e loses the reward": (lambda task: task.bare(check="set -e; [ -e answer ]"), "gate.failed", "no reward"),
    "key that the grader reads": (
        lambda task: task.bare(":", "cmp answer /opt/expected", "RUN expr 6 '*' 7 > /opt/expected").write(
            "env/solution/solve.sh", "echo 42 > answer"
        ),
        "leak.solution",
        "/opt/expected",
    ),
    "key under a plain name": (
        lambda task: task.bare("echo 42 > answer", "cmp answer /srv/k", "RUN expr 6 '*' 7 > /srv/k"),
        "leak.solution",
        "/srv/k",
    ),
    "solved copy": (
        lambda task: task.building("RUN sed 's/echo 0/echo $(($1 + $2))/' calc.sh > /opt/old.sh"),
        "leak.solution",
        "/opt/old.sh",
    ),
    "fix in a git pack": (
        lambda task: task.building(
            "RUN git init -q && sed 's/echo 0/echo $(($1 + $2))/' calc.sh | git hash-object -w --stdin"
            " | git pack-objects .git/objects/pack/p && git prune-packed"
        ),
        "leak.git-history",
        "/app/.git",
    ),
}


@both_clients
@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_task_fails(boxed, fault):
    bend, code, words = FAULTS[fault]
    outcome = bend(boxed).record()
    assert outcome.verdict == "fail"
    assert words in outcome.said(code)


def test_what_the_agent_cannot_read_or_the_build_removed_is_no_leak(boxed):
    boxed.write("env/environment/fix.patch", PATCH).write("env/task.toml", '[agent]\nuser = "nobody"\n')
    lines = ["COPY fix.patch /tmp/", "RUN cp /tmp/fix.patch /root/ && rm /tmp/fix.patch && git init -q && git add ."]
    boxed.building(*lines, "RUN chown -R nobody .").recorded(gate="oracle")
    assert boxed.write("env/task.toml", "").record(gate="nop").errors == {"leak.solution"}


def test_build_in_stages_leaves_no_steps(boxed):
    boxed.building(f"FROM {PYTHON}", "WORKDIR /app", "COPY --from=0 /app .").recorded(gate="nop")


@pytest.mark.parametrize("last", ["RUN ls /app \\\n\n# end", "RUN ls /app \\\n\\"])
def test_nothing_is_joined_to_the_last_instruction(boxed, engine_alone, last):
    boxed.building(last).recorded(gate="nop")


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_no_copy_of_the_hidden_tests_is_left(boxed, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    bundlekit_command("record", boxed.path, "--gate=nop", TMPDIR=str(scratch))
    assert not list(scratch.iterdir())


def test_image_without_gnu_find_is_searched_too(boxed):
    outcome = (
        boxed.write("env/environment/fix.patch", PATCH)
        .building("COPY fix.patch /", "RUN rm /usr/bin/find")
        .record(gate="nop")
    )
    assert "/fix.patch" in outcome.said("leak.solution")


@both_clients
def test_no_host_variable_or_network_reaches_a_run(boxed, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2")
    monkeypatch.setenv("ftp_proxy", "http://me:hunter2@127.0.0.1:1")
    asking = '[verifier.env]\nA = "${DEPLOY_TOKEN}"\nB = "${DEPLOY_TOKEN:-spare}"\n'
    with socket.create_server(("127.0.0.1", 0)) as server:
        boxed.grading(f"env; ulimit -u; (: >/dev/tcp/127.0.0.1/{server.getsockname()[1]}) && echo reached")
        log = boxed.write("env/task.toml", asking).recorded(gate="nop").log("nop")
        assert ("B=spare" in log, "hunter2" in log, "reached" in log) == (True, False, False)
        assert "reached" in boxed.recorded(gate="nop", network=True).log("nop")
        boxed.write("env/task.toml", '[environment]\nnetwork_mode = "no-network"\n')
        assert "reached" not in boxed.recorded(gate="nop", network=True).log("nop")


@both_clients
def test_received_build_has_no_network_unless_allowed(boxed):
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = (
            f"bash -c ': >/dev/tcp/127.0.0.1/{server.getsockname()[1]}' || {{ echo Could not resolve host; false; }}"
        )
        boxed.building(f"RUN {reach}").recorded().sealed()
        report = boxed.replay().report
        assert (report.verdict, "--build-network" in report.findings[0].hint) == ("incomplete", True)
        assert boxed.replay(build_network=True).verdict == "pass"


@pytest.mark.parametrize(
    "line", ["RUN --network=host true", "ADD http://127.0.0.1:1/a /a", 'ADD ["http://127.0.0.1:1/a", "/a"]']
)
def test_instruction_that_would_get_round_that_is_not_built(boxed, line):
    assert "may reach the network" in boxed.building(line).record(build_network=False).said("replay.not-run")


DISGUISES = {
    "an indented escape": " # escape=`\nFROM {base}\nRUN echo \\\nADD {address} /a",
    "a form feed after the escape": "FROM {base}\nRUN echo \\\f\nADD {address} /a",
    "a here-document": "FROM {base}\nRUN true <<CMD\nADD {address} /a\nCMD",
}


@both_clients
@pytest.mark.parametrize("disguise", DISGUISES)
def test_download_is_found_however_an_engine_cuts_the_lines(boxed, disguise):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a"
        boxed.write("env/environment/Dockerfile", DISGUISES[disguise].format(base=PYTHON, address=address))
        boxed.write("env/task.toml", "[environment]\nbuild_timeout_sec = 5\n")
        outcome = boxed.record(build_network=False)
        assert not select.select([server], [], [], 0)[0], "the engine connected"
    assert "may reach the network" in outcome.said("replay.not-run")


@both_clients
def test_podmans_own_files_do_not_replace_dockers(boxed):
    boxed.write("env/environment/Containerfile", f"FROM {PYTHON}\nRUN false\n")
    boxed.write("env/environment/.containerignore", "repo\n").building("COPY Containerfile /")
    assert boxed.record(build_network=False).verdict == "pass"


@both_clients
def test_broken_machine_keeps_the_evidence(boxed):
    before = boxed.recorded().read("qa-evidence/oracle/run.json")
    for bend, cause in (
        (lambda: boxed.grading(after="sleep 60"), "did not end within 1 s"),
        (lambda: boxed.write("env/environment/Dockerfile", "FROM absent:1\n"), "does not have the image absent:1"),
        (lambda: boxed.write("env/environment/docker-compose.yaml", "services:\n  db:\n    image: x\n"), ": db."),
    ):
        report = bend().record(gate="oracle", timeout=1, build_network=False).report
        assert (report.verdict, cause in report.findings[0].message) == ("incomplete", True)
    assert boxed.read("qa-evidence/oracle/run.json") == before


@both_clients
def test_limits_are_reported_as_they_are(boxed):
    boxed.write("env/task.toml", "[environment]\nmemory_mb = 512\n")
    look = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"
    outcome = boxed.grading(f"{look}; truncate -s 33M /logs/verifier/ctrf.json; yes | head -c 40M").record(gate="nop")
    assert (str(512 << 20) in boxed.log("nop")) != ("memory" in outcome.said("replay.limit-not-enforced"))
    assert outcome.paths("replay.results-missing") == {"qa-evidence/nop/ctrf.json"}
    assert len(boxed.log("nop")) < 17 << 20


@both_clients
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_and_a_live_run_is_left_alone(boxed, engine, how, tmp_path, key):
    boxed.grading(sleep := f"sleep 301.{os.getpid()}")
    with subprocess.Popen(["env", "--default-signal", BUNDLEKIT, "record", boxed.path, "--gate=nop"]) as process:
        try:
            wait_for(lambda: not run("pgrep", "-fx", sleep, check=False).returncode)
            other = Boxed.example(tmp_path / "other", key).recorded(gate="nop")
            assert process.poll() is None and len(in_use_by(engine, process.pid)) > 1
        finally:
            process.send_signal(how)
    if how == signal.SIGKILL:
        other.recorded(gate="nop")
    assert not left_by(engine, process.pid)


@both_clients
def test_saved_image_replays_offline_and_pins_the_export(boxed, key, tmp_path):
    saved, small = tmp_path / "image.tar", f"small:{os.getpid()}"
    boxed.write("env/environment/Dockerfile", f"FROM {small}\nWORKDIR /app\nCOPY repo .\n")
    programs = "bash sh sleep cat rm mkdir chmod sed tee"
    files = f"p=$(which {programs}); tar -ch $p $(ldd $p | grep -o '/[^ :]*\\.so[^ :]*' | sort -u) 2>/dev/null"
    engine = {"DOCKER_HOST": os.environ["BUNDLEKIT_TEST_ENGINE"]}
    shell(f"{files} --hard-dereference --transform 's,^usr/bin,bin,' | docker import - {small}", **engine)
    try:
        boxed.write("env/task.toml", "[agent]\nuser = 0\n").recorded(save_image=saved).sealed()
    finally:
        run("docker", "rmi", small, check=False, **engine)
    image, attestation = boxed.json("qa-evidence/oracle/run.json")["image"], tmp_path / "replay.att"
    with tarfile.open(saved) as archive:
        assert "ref.name" not in json.dumps(json.load(archive.extractfile("index.json")))
    assert boxed.replay().verdict == "incomplete"
    report = boxed.replay(image=saved, attest=attestation, key=key.private).report
    assert (report.verdict, "Dockerfile not built" in report.headline, report.images[0].id) == ("pass", True, image)
    assert bundlekit.export(boxed, tmp_path / "out", to="harbor", trust=key.public, attestation=attestation)
    assert tomllib.loads((tmp_path / "out/calc/task.toml").read_text())["environment"]["docker_image"] == image
    saved.write_bytes(saved.read_bytes().replace(b"double()", b"triple()"))
    assert "other bytes" in boxed.replay(image=saved).said("replay.not-run")


def test_by_hand_recipe_works_as_printed(boxed, engine_alone):
    boxed.write("env/tests/test.sh", f"{TEST}cd /app\n").recorded()
    recipe = re.findall(r"```sh\n(.*?)```", boxed.read("reproduction-kit.md").decode(), re.DOTALL)[1]
    try:
        assert "\n1.0000\n" in shell(recipe, cwd=boxed.path).stdout
    finally:
        run("docker", "rmi", "bundlekit-by-hand", check=False)


@pytest.mark.parametrize("kills", [False, True])
def test_two_dask_workers_give_the_local_result(engine, key, tmp_path, kills):
    distributed = pytest.importorskip("distributed")
    pack = Pack.example(tmp_path / "pack", key, 0)
    for name in "abc":
        task = Boxed.example(pack / f"tasks/{name}", key).bare(f"echo {name} > answer", "grep -x '[ab]' answer")
    local = bundlekit.record(pack)
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        command = [BUNDLEKIT, "record", pack.path, "--scheduler", cluster.scheduler_address, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            if kills:
                workers = [worker.pid for worker in cluster.workers.values()]
                os.kill(wait_for(lambda: [pid for pid in workers if in_use_by(engine, pid)])[0], signal.SIGKILL)
            tasks = json.load(process.stdout)["tasks"]
    assert [each["verdict"] for each in tasks] == [each.verdict for each in local.tasks] == ["pass", "pass", "fail"]
    assert task.json("qa-evidence/oracle/run.json")["ran_on"] == "container"


@both_clients
def test_build_that_hangs_is_ended(boxed):
    pid = os.getpid()
    boxed.write("env/task.toml", "[environment]\nbuild_timeout_sec = 3\n").building(f"RUN sleep 300.{pid}")
    assert "did not end" in bundlekit_command("record", boxed.path, check=False).stdout
    wait_for(lambda: run("pgrep", "-f", f"sleep 300.{pid}", check=False).returncode)


def test_an_answer_key_in_the_folder_of_the_input(boxed):
    boxed.bare(
        "echo 42 > answer", "cmp answer /data/expected.txt", "RUN mkdir /data; expr 6 \\* 7 > /data/expected.txt"
    )
    assert boxed.write("env/instruction.md", "The input lies under /data.\n").record().errors == {"leak.solution"}


def test_a_solution_whose_last_step_gives_no_reward(tmp_path, engine):
    write_task("steps", tmp_path / "harbor")
    last = tomllib.loads((tmp_path / "harbor/task.toml").read_text())["steps"][-1]["name"]
    (tmp_path / f"harbor/steps/{last}/tests/test.sh").write_text("exit 1\n")
    bundlekit.init(tmp_path / "task", from_task=tmp_path / "harbor")
    assert "gate.failed" in Outcome(bundlekit.record(tmp_path / "task", gate="oracle")).errors
