import json
import os
import shutil
import subprocess
import sys

import pytest

import bundlekit
from tests.support import tree_of
from tests.support.jobs import Job, write_job
from tests.support.packs import Pack

RUN = "trajectories/pass-at-{}-scripted-model".format


def read(task, path):
    return json.loads(task.read(path))


def names_in(task, folder):
    return [read(task, f"{folder}/{path.name}/trial.json")["name"] for path in sorted((task / folder).glob("trial-*"))]


def test_job_becomes_a_task_that_verifies(bare, job, take):
    write_job(job, bare.path)
    outcome = take(gold="trial-b")
    assert (outcome.verdict, outcome.report.findings) == ("pass", [])
    manifest = read(bare, "manifest.json")
    assert manifest["gates"] == {"oracle": "oracle", "nop": "nop"}
    assert manifest["runs"] == {"pass-at-3-scripted-model": {"model": "scripted-model", "trials": 3}}
    assert manifest["claims"] == {"trace_rows": 8, "gold_turns": 2}
    assert names_in(bare, RUN(3)) == ["trial-a", "trial-c", "trial-d"]
    assert read(bare, f"{RUN(3)}/stats.json")["rewards"] == [1, 0.3571, 0]
    verified = bare.packed().verify()
    assert (verified.verdict, verified.warnings) == ("pass", {"gate.not-evidenced", "layout.missing"})
    binding = next(check for check in verified.report.checks if check.name == "binding")
    assert binding.detail == "2 of 2 gates bound to these bytes, and 4 of 4 trajectories"


def test_trial_record_of_a_later_version_is_refused_by_name(bare, job, take):
    write_job(job, bare.path)
    take()
    path = f"{RUN(4)}/trial-1/trial.json"
    before = tree_of(bare.write(path, json.dumps(read(bare, path) | {"format": "bundlekit.trial/2"})).path)
    with pytest.raises(bundlekit.UsageError, match=r"trial-1/trial.json: It is a bundlekit.trial/2.*Upgrade"):
        take()
    assert tree_of(bare.path) == before


def test_importing_twice_changes_nothing_even_once_signed(bare, job, take):
    write_job(job, bare.path)
    take(gold="trial-a")
    bare.sign(withhold=["env/tests"])
    before = tree_of(bare.path), (bare / RUN(3)).stat().st_ino
    for options in ({"gold": "trial-a"}, {}):
        again = take(**options).report
        assert (again.headline, again.written) == ("pass, nothing new", [])
    assert before == (tree_of(bare.path), (bare / RUN(3)).stat().st_ino)


def test_withheld_parts_are_written_to_and_needed(bare, job, take, tmp_path):
    job.trial(bare.path, "a", 1)
    assert take(into=bare.declare(withheld=["env/tests", RUN(1)])).verdict == "pass"
    assert take(job.trial(bare.path, "b", 0)).verdict == "pass"
    assert names_in(bare.sealed(), RUN(1)) == ["a", "b"]
    archive = bare.packed().path
    public = tmp_path / "public"
    bundlekit.unpack(archive, public, trust=bare.key.public)
    assert take(into=public).report.headline == "incomplete, nothing was imported"
    with pytest.raises(bundlekit.UsageError, match="outside this folder"):
        take(into=public, with_parts=archive.with_name(archive.name.replace(".tar", ".withheld.tar")))


def test_second_job_adds_to_the_first(bare, job, take, tmp_path):
    write_job(job, bare.path, (1, 0))
    take()
    bare.declare(calibration={"runs": ["pass-at-2-scripted-model"], "band": [0.3, 0.8]})
    bare.write(f"{RUN(2)}/notes.md", "Mine.").write(f"{RUN(2)}/trial-1/notes.md", "Mine too.")
    second = write_job(tmp_path / "jobs/second", bare.path, (0.5,)).trial(bare.path, "other", 1, model="org/other")
    assert take(second).verdict == "pass"
    manifest = read(bare, "manifest.json")
    assert {name: run["trials"] for name, run in manifest["runs"].items()} == {
        "pass-at-3-scripted-model": 3,
        "pass-at-1-other": 1,
    }
    assert manifest["calibration"]["runs"] == ["pass-at-3-scripted-model"]
    assert names_in(bare, RUN(3)) == ["trial-a", "trial-b", "trial-a"]
    assert (bare.read(f"{RUN(3)}/notes.md"), bare.read(f"{RUN(3)}/trial-1/notes.md")) == (b"Mine.", b"Mine too.")
    assert not bare.lint().errors
    assert take().report.written == take(second).report.written == []


def test_gold_can_be_named_later_and_changed(bare, job, take):
    write_job(job, bare.path, (1, 1, 0))
    take()
    take(gold="trial-a")
    assert names_in(bare, RUN(2)) == ["trial-b", "trial-c"]
    take(gold=str(job.path / "trial-b"))
    assert read(bare, "trajectories/gold/trial.json")["name"] == "trial-b"
    assert names_in(bare, RUN(2)) == ["trial-c", "trial-a"]
    assert not bare.lint().errors


@pytest.mark.parametrize(
    ("name", "said"), [("nobody", "no trial 'nobody'"), ("oracle-a", "oracle"), ("mute", "no trajectory")]
)
def test_unfit_gold_is_wrong_usage_and_nothing_is_written(bare, job, take, name, said):
    write_job(job, bare.path, (1,)).trial(bare.path, "mute", 1, turns=0)
    before = tree_of(bare.path)
    with pytest.raises(bundlekit.UsageError, match=said):
        take(gold=name)
    assert tree_of(bare.path) == before


def test_what_the_vendor_made_is_left_alone(task, job):
    before = tree_of(task / "trajectories/pass-at-3")
    job.trial(task.path, "new", 1)
    with pytest.raises(bundlekit.UsageError, match="never overwritten"):
        bundlekit.import_job(job, task, gold="new")
    assert bundlekit.import_job(job, task)
    assert tree_of(task / "trajectories/pass-at-3") == before
    assert read(task, "manifest.json")["claims"]["trace_rows"] == 11
    assert not task.lint().errors


def test_trial_on_other_bytes_is_refused_and_the_rest_imported(bare, job, take):
    job.trial(bare.path, "early", 1).trial(bare.path, "early-oracle", 1, agent="oracle")
    job.trial(bare.write("env/tests/new.py", "pass\n").path, "late", 1)
    outcome = take()
    assert (outcome.verdict, outcome.errors) == ("fail", {"evidence.stale"})
    assert "early, early-oracle" in outcome.said("evidence.stale")
    assert names_in(bare, RUN(1)) == ["late"] and not (bare / "qa-evidence").exists()
    assert "evidence.stale" in bare.write("env/instruction.md", "Another.\n").lint().errors


def test_digest_of_the_job_stands_in_for_that_of_a_trial(bare, job, take):
    job.trial(bare.path, "a", 1).write("lock.json", {"trials": [job.read("a/lock.json")]}).remove("a/lock.json")
    assert take().report.headline == "pass"
    assert take(into=bare.write("env/instruction.md", "Another.\n")).errors == {"evidence.stale"}


@pytest.mark.parametrize("extra", [None, {"extra_instructions": [{}]}, {"source_trial": {"task": {"digest": "other"}}}])
def test_trial_that_nothing_ties_to_these_bytes_is_not_bound(bare, job, take, extra):
    job.trial(bare.path, "a", 1)
    job.update("a/lock.json", **extra) if extra else job.remove("a/lock.json")
    outcome = take()
    assert (outcome.report.headline, outcome.warnings) == ("pass, evidence unbound", {"evidence.unbound"})
    assert not (bare / f"{RUN(1)}/trial-1/run.json").exists()


def test_job_of_another_task_imports_nothing(bare, job, take):
    job.trial(bare.path, "a", 1).remove("a/lock.json").update("a/result.json", task_name="other/shop")
    outcome = take()
    assert outcome.errors == {"trials.missing"} and "other/shop" in outcome.said("trials.missing")
    assert not (bare / "trajectories").exists()


def test_renamed_task_is_known_by_its_bytes_or_its_instruction(bare, job, take):
    job.trial(bare.path, "a", 1).update("a/result.json", task_name="draft-7", config={}, task_id={})
    job.update("a/config.json", task={}).update("a/lock.json", task={"digest": f"sha256:{'0' * 64}"})
    assert take().errors == {"evidence.stale"}
    assert take(job.remove("a/lock.json")).errors == {"trials.missing"}
    document = job.read("a/agent/trajectory.json")
    document["steps"][0]["message"] = f"Your task:\n{bare.read('env/instruction.md').decode()}"
    assert take(job.write("a/agent/trajectory.json", document)).report.headline == "pass, evidence unbound"


def unidentified(job, name, **fields):
    """With a result that holds only what an importer cannot do without."""
    kept = {key: job.read(f"{name}/result.json")[key] for key in ("agent_info", "verifier_result")}
    job.write(f"{name}/result.json", {"task_name": "env", "trial_name": name, **kept, **fields})
    return job.remove(f"{name}/lock.json", f"{name}/config.json")


def test_unnamed_task_is_taken_from_a_job_of_several(bare, job, take):
    unidentified(job.trial(bare.path, "ours", 1), "ours")
    unidentified(job.trial(bare.path, "theirs", 0), "theirs", task_name="other/shop")
    unidentified(job.trial(bare.path, "next-door", 0), "next-door", task_id={"path": "tasks/till/env"})
    assert "2 trials of other tasks" in take().said("trials.missing")
    assert names_in(bare, RUN(1)) == ["ours"]


def test_guess_at_a_task_from_another_folder_is_told(bare, job, take):
    unidentified(job.trial(bare.path, "a", 1), "a", task_id={"path": "tasks/till/env"})
    assert "The job's task is till/env" in take().said("evidence.unbound")


@pytest.mark.parametrize(("share", "turns"), [(0.5, 0), (1, 2)])
def test_namesakes_with_no_id_are_all_kept(bare, job, take, tmp_path, share, turns):
    second = unidentified(Job(tmp_path / "jobs/second").trial(bare.path, "a", share, turns=turns), "a")
    take(unidentified(job.trial(bare.path, "a", 1), "a"))
    take(second)
    assert names_in(bare, RUN(2)) == ["a", "a"]
    assert take().report.written == take(second).report.written == take(tmp_path / "jobs").report.written == []


def test_namesake_with_no_id_does_not_replace_a_gate(bare, job, take, tmp_path):
    take(unidentified(job.trial(bare.path, "a", 0.5, agent="oracle"), "a"))
    second = unidentified(Job(tmp_path / "second").trial(bare.path, "a", 1, agent="oracle"), "a")
    assert "evidence.flaky" in take(second).errors


def test_host_folders_that_only_the_job_names_do_not_ship(bare, job, take):
    unidentified(job.trial(bare.path, "a", 1), "a")
    job.write("config.json", {"jobs_dir": "/srv/acme/jobs", "tasks": [{"path": "/Users/sam/tasks/env"}]})
    take(job.update("a/agent/trajectory.json", notes="/srv/acme/jobs/a and /Users/sam/tasks"))
    assert read(bare, f"{RUN(1)}/trial-1/trajectory.json")["notes"] == "/HOST/a and /HOST/tasks"


def test_job_on_the_export_binds_with_its_shim(bare, job, take, key, tmp_path):
    (policy := tmp_path / "policy.toml").write_text("accept.unevidenced = true\n")
    bare.remove("env/tests/test.sh").sealed()
    assert bundlekit.export(bare, tmp_path / "out", to="harbor", trust=key.public, policy=policy)
    job.trial(bare.path, "a", 1, ran_in=tmp_path / "out/task-001")
    assert take().report.headline == "pass"
    assert (bare / f"{RUN(1)}/trial-1/run.json").exists()


def test_pack_is_filled_and_one_task_takes_its_own(job, key, tmp_path):
    pack = Pack.example(tmp_path / "pack", key, 3)
    for name in ("task-001", "task-002"):
        job.trial(pack.task(name).path, f"{name}-a", 1).trial(pack.task(name).path, f"{name}-b", 0.5)
    job.remove("task-002-b/lock.json")
    alone = shutil.copytree(pack / "tasks/task-002", tmp_path / "task-002")
    assert "2 trials of other tasks" in bundlekit.import_job(job, alone).findings[-1].message
    report = bundlekit.import_job(job, pack, gold=["task-001-a", "task-002-a"])
    assert report and [task.name for task in report.tasks] == ["task-001", "task-002"]
    assert any("no trial of 1 task: task-003" in finding.message for finding in report.findings)
    assert names_in(pack.task("task-002"), RUN(1)) == ["task-002-b"]
    assert pack.sealed().verify().verdict == "pass"


def test_repeats_of_a_gate_that_disagree_are_flaky(bare, job, take):
    for name, share in {"good": 1, "bad": 0.5, "unbuilt": None}.items():
        job.trial(bare.path, name, share, agent="oracle")
    outcome = take()
    assert (outcome.errors, outcome.warnings) == ({"evidence.flaky", "gate.failed"}, {"gate.not-evidenced"})
    assert [each["reward"] for each in read(bare, "qa-evidence/oracle/run.json")["repeats"]] == ["0.3571", "1.0000"]
    take(job.path / "good")
    assert "evidence.flaky" in bare.lint().errors


def test_gate_without_a_log_is_not_made_up(bare, job, take):
    job.trial(bare.path, "a", 1, agent="oracle").remove("a/verifier/test-stdout.txt")
    assert take().warnings == {"gate.not-evidenced"}
    assert "gates" not in read(bare, "manifest.json")


def test_current_gate_stays_and_a_stale_one_gives_way(bare, job, take, tmp_path):
    take(job.trial(bare.path, "first", 1, agent="oracle"))
    assert take(Job(tmp_path / "b").trial(bare.path, "second", 0, agent="oracle")).errors == {"evidence.flaky"}
    assert read(bare, "qa-evidence/oracle/trial.json")["name"] == "first"
    bare.write("env/tests/new.py", "pass\n")
    assert take(Job(tmp_path / "c").trial(bare.path, "third", 1, agent="oracle")).verdict == "pass"
    assert read(bare, "qa-evidence/oracle/trial.json")["name"] == "third"


def test_importing_again_follows_a_newly_declared_reward(bare, job, take):
    declared = read(bare, "manifest.json")["reward"]
    write_job(job, bare.path, (1,))
    take(into=bare.declare(reward={"kind": "opaque"}))
    assert "evidence.stale" in bare.declare(reward=declared).lint().errors
    take()
    assert not bare.lint().errors


def test_failure_at_any_rename_leaves_the_task_as_it_was(bare, job, take, monkeypatch):
    take(job.trial(bare.path, "a", 1))
    job.trial(bare.path, "b", 0).trial(bare.path, "c", 1)
    before, rename = tree_of(bare.path), os.rename
    for fatal in range(1, 5):
        calls = iter(range(1, 99))

        def failing(old, new, fatal=fatal, calls=calls):
            if next(calls) == fatal:
                raise OSError(28, "No space left on device")
            rename(old, new)

        monkeypatch.setattr(os, "rename", failing)
        with pytest.raises(bundlekit.BundlekitError, match="No space"):
            take(gold="c")
        assert tree_of(bare.path) == before


def test_disk_that_stays_broken_loses_nothing(bare, job, take, monkeypatch):
    take(job.trial(bare.path, "a", 1))
    renames = [os.rename] * 2

    def failing(old, new):
        if not renames:
            raise OSError(5, "Input/output error")
        renames.pop()(old, new)

    with monkeypatch.context() as patch, pytest.raises(bundlekit.BundlekitError):
        patch.setattr(os, "rename", failing)
        take(Job(job.path.with_name("second")).trial(bare.path, "b", 0))
    take()
    assert names_in(bare, RUN(2)) == ["a", "b"]


KILLED = """
import os, sys, bundlekit
rename = os.rename
def dying(old, new):
    rename(old, new)
    if str(old).endswith(sys.argv[3]):
        os.kill(os.getpid(), 9)
os.rename = dying
bundlekit.import_job(sys.argv[1], sys.argv[2])
"""


def test_import_that_was_killed_is_completed_by_the_next(bare, job, take, tmp_path):
    take(job.trial(bare.path, "a", 1))
    second = Job(tmp_path / "second").trial(bare.path, "b", 0)
    assert subprocess.run([sys.executable, "-c", KILLED, second.path, bare.path, RUN(1)]).returncode == -9
    assert bare.lint().verdict == "fail"
    take()
    assert names_in(bare, RUN(2)) == ["a", "b"]
    assert not bare.lint().errors and not list(bare.path.glob(".*"))


def test_wrong_paths_name_the_remedy(bare, job, take, tmp_path):
    with pytest.raises(bundlekit.UsageError, match="holds no Harbor trial"):
        take()
    job.trial(bare.path, "a", 1)
    with pytest.raises(bundlekit.UsageError, match="bundlekit init"):
        take(into=tmp_path)
    with pytest.raises(bundlekit.UsageError, match="link or a file"):
        take(into=bare.link("trajectories", "env"))


def test_model_name_stays_text_in_generated_files(bare, job, take):
    bare.write("qc-report.md", "<!-- bundlekit:begin -->\n<!-- bundlekit:end -->\n")
    write_job(job, bare.path, model="red\x1b[31m\u202emodel", gates=False)
    take()
    for name in ("qc-report.md", "manifest.json", "stats.json", "trial.json"):
        text = next(bare.path.rglob(name)).read_text()
        assert "u202emodel" in text
        assert text.replace("\n", "").isprintable()
