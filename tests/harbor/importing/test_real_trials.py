"""Trials as real jobs have them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bundlekit._task.atif import AtifNormalizer, encode_trajectory, parse_leniently
from bundlekit._task.harbor_job import Scrubber, host_places
from tests.support.jobs import HOST, trajectory
from tests.support.odd_trajectories import odd_trajectory

RUN = "trajectories/pass-at-1-scripted-model"
TRIAL = f"{RUN}/trial-1"


def read(task, path):
    return json.loads(task.read(path))


def rows(task, run=RUN):
    return [json.loads(line) for line in task.read(f"{run}/traces.jsonl").splitlines()]


@pytest.fixture
def one(bare, job):
    return job.trial(bare.path, "a", 1)


def test_failed_trials_are_imported_as_what_they_are(bare, job, take):
    job.trial(bare.path, "late", 0.5, exception="AgentTimeoutError").trial(bare.path, "mute", 1, turns=0)
    job.trial(bare.path, "broken", None, exception="ApiError").trial(bare.path, "unbuilt", None, turns=0)
    outcome, run = take(), "trajectories/pass-at-4-scripted-model"
    assert (outcome.verdict, outcome.warnings) == ("pass", {"trials.incomplete"})
    stats = read(bare, f"{run}/stats.json")
    assert (stats["n"], stats["rewards"], stats["mean"]) == (4, [0.3571, 1, None, None], 0.67855)
    assert {(row["trial_name"], row["result"], row["reward"]) for row in rows(bare, run)} == {
        ("trial-1", "AgentTimeoutError", 0.3571),
        ("trial-3", "ApiError", None),
    }
    assert not (bare / f"{run}/trial-2/trajectory.json").exists() and not (bare / f"{run}/trial-3/reward.txt").exists()
    assert not bare.lint().errors


def test_observation_of_an_unknown_call_is_imported_with_a_warning(bare, one, take):
    document = trajectory("a")
    document["steps"][1]["observation"]["results"][0]["source_call_id"] = "gone"
    outcome = take(one.write("a/agent/trajectory.json", document))
    assert outcome.verdict == "pass" and "names a tool call" in outcome.said("layout.invalid")
    assert read(bare, f"{TRIAL}/trajectory.json")["steps"][1]["observation"]["results"] == [
        {"content": "Scripted output 0.", "extra": {"source_call_id": "gone"}}
    ]
    assert not bare.lint().errors


def test_odd_trajectory_keeps_its_words(bare, one, take):
    take(one.write("a/agent/trajectory.json", odd_trajectory()).write("a/agent/images/shot.png", b"\x89PNG"))
    document = read(bare, f"{TRIAL}/trajectory.json")
    assert document["extra"]["vendor_key"] == 7
    calls = [call["arguments"] for step in document["steps"] for call in step.get("tool_calls", ())]
    assert calls == [{"command": "ls"}, {"path": "a.py"}, {"value": "not { json"}]
    assert [path.read_bytes() for path in (bare / f"{TRIAL}/media").iterdir()] == [b"\x89PNG"]
    assert "second part" in json.dumps(rows(bare)[-1])
    assert not bare.lint().errors


def test_files_saved_on_windows_give_the_same_trial(bare, one, take):
    take()
    for name in ("result.json", "lock.json", "agent/trajectory.json", "verifier/reward.txt"):
        one.write(f"a/{name}", b"\xef\xbb\xbf" + (one.path / "a" / name).read_bytes().replace(b"\n", b"\r\n"))
    assert take().report.headline == "pass, nothing new"


@pytest.mark.parametrize("linked", [True, False])
def test_continuations_and_subagents_in_artifacts(bare, one, take, linked):
    first, second = (
        trajectory("first") | {"continued_trajectory_ref": "trajectory.cont-1.json" * linked},
        trajectory("b"),
    )
    second["steps"][1]["is_copied_context"] = True
    one.remove("a/agent/trajectory.json").write("a/artifacts/trajectory.json", first)
    one.write("a/artifacts/trajectory.cont-1.json", second).write("a/artifacts/trajectory.sum.json", trajectory("c"))
    take()
    assert [(row["trace_source"], row["episode"], len(row["conversations"])) for row in rows(bare)] == [
        ("main", "episode-0", 2),
        ("main", "episode-1", 4),
        ("main", "episode-2", 4),
        ("sum", "episode-0", 5),
    ]
    outcome = bare.lint()
    assert not outcome.errors and "trials.incomplete" not in outcome.warnings


def test_steps_make_one_chain_and_no_log_is_made_up(bare, one, take):
    (one.path / "a/agent/trajectory.json").unlink()
    for name, turns, reward in (("write", 1, "1"), ("check", 3, "0")):
        one.write(f"a/steps/{name}/agent/trajectory.json", trajectory("a", turns))
        one.write(f"a/steps/{name}/verifier/reward.txt", reward)
        one.write(f"a/steps/{name}/verifier/test-stdout.txt", f"REWARD: {reward}\n")
    steps = [{"step_name": "write"}, {"step_name": "check"}]
    take(one.update("a/result.json", step_results=steps, verifier_result={"rewards": {"reward": 0.5}}))
    assert [(row["episode"], row["reward"]) for row in rows(bare)] == [(f"episode-{n}", 0.5) for n in range(3)]
    assert bare.read(f"{TRIAL}/verifier-run.step-1.log") == b"REWARD: 1\n"
    assert not (bare / f"{TRIAL}/verifier-run.log").exists() and not bare.lint().errors


@pytest.mark.parametrize(
    ("rewards", "expected"), [({"reward": 0.25, "style": 1}, 0.25), ({"score": 1}, 1), ({"a": 1, "b": 0}, None)]
)
def test_reward_among_several(bare, one, take, rewards, expected):
    one.remove("a/verifier/reward.txt").write("a/verifier/reward.json", rewards).write("a/verifier/test-stdout.txt", "")
    take(one.update("a/result.json", verifier_result={"rewards": rewards}), bare.declare(reward={}))
    assert read(bare, f"{RUN}/stats.json")["rewards"] == [expected]
    assert read(bare, f"{TRIAL}/trial.json")["rewards"] == rewards
    assert not bare.lint().errors


def test_reward_file_that_differs_from_harbors_result_fails(bare, one, take):
    assert (
        "evidence.reward-mismatch"
        in take(one.update("a/result.json", verifier_result={"rewards": {"reward": 0}})).errors
    )
    assert "evidence.reward-mismatch" in bare.lint().errors


def test_reward_file_alone_is_no_reward(bare, job, take):
    take(job.trial(bare.path, "a", None, exception="CancelledError").write("a/verifier/reward.txt", "1"))
    assert read(bare, f"{RUN}/stats.json")["rewards"] == [None]


def test_unfinished_trial_is_replaced_once_it_ends(bare, job, take):
    job.trial(bare.path, "a", None).remove("a/result.json").write("a/agent/trajectory.json", '{"steps": [{"so')
    outcome = take()
    assert "no result" in outcome.said("trials.incomplete") and "cut short" in outcome.said("layout.invalid")
    assert not bare.lint().errors
    take(job.trial(bare.path, "a", 1))
    assert read(bare, f"{RUN}/stats.json")["rewards"] == [1]
    assert not bare.lint().errors


def test_alias_gives_way_to_the_model_that_answered(bare, job, take):
    job.trial(bare.path, "a", 1, model="alias").trial(bare.path, "b", None, model="alias", turns=0)
    document = job.read("a/agent/trajectory.json")
    document["steps"][1]["model_name"] = "real-model"
    assert "claim.mismatch" in take(job.write("a/agent/trajectory.json", document)).warnings
    assert read(bare, "manifest.json")["runs"] == {"pass-at-2-real-model": {"model": "real-model", "trials": 2}}
    assert not bare.lint().errors and take().report.written == []


def test_link_out_of_the_trial_is_not_followed(bare, one, take, tmp_path):
    (tmp_path / "private").write_text("private words")
    (one.remove("a/verifier/test-stdout.txt").path / "a/verifier/test-stdout.txt").symlink_to(tmp_path / "private")
    assert "link" in take().said("layout.invalid")
    assert not (bare / f"{TRIAL}/verifier-run.log").exists()


def test_no_host_path_ships(bare, job, take):
    job.trial(bare.path, "a", 1, exception="AgentTimeoutError")
    said = f"{HOST}/jobs/first/a/agent and /home/vendor/.cache/x, but /app/main.py"
    document = trajectory(said) | {"extra": {said: json.dumps(f"\n{HOST}")}}
    job.write("a/agent/trajectory.json", document).write("a/agent/recording.cast", f'{{"version": 2, "a": "{said}"}}')
    job.write("a/verifier/test-stderr.txt", said).write(
        "a/verifier/junit.xml", f'<testsuite name="{said}">{"<testcase/>" * 5}</testsuite>'
    )
    take()
    files = [path for path in (bare / "trajectories").rglob("*.*") if path.is_file()]
    assert len(files) == 10 and not [path for path in files if b"vendor" in path.read_bytes()]
    assert bare.read(f"{TRIAL}/verifier-run.log").endswith(b"/HOST/agent and /HOST/.cache/x, but /app/main.py")
    assert not bare.lint().errors


@pytest.mark.parametrize(
    ("uri", "text", "expected"),
    [
        ("file:///C:/Users/Jo/jobs/t", r'"C:\\Users\\Jo\\x" C:\Users\Jo', r'"/HOST\\x" /HOST'),
        ("file:///Users/Jo%20B/jobs/t", "/Users/Jo B/x file:///Users/Jo%20B/y", "/HOST/x file:///HOST/y"),
        ("file:///home/jo/jobs/t", "/home/joan /srv/home/jo \x1b[0m/home/jo.", "/home/joan /srv/home/jo \x1b[0m/HOST."),
        ("file:///root/.cache/j/t", "/root/.cache/pip /root/.cache/j/t", "/root/.cache/pip /HOST"),
        ("file:///home/ubuntu/j/t", "/home/ubuntu/.bashrc /home/ubuntu/j", "/home/ubuntu/.bashrc /HOST"),
        ("file:///work/repo/jobs/t", "/work/repo/a.py /work/repo/jobs", "/work/repo/a.py /HOST"),
    ],
)
def test_containers_paths_stay(uri, text, expected):
    scrub = Scrubber(host_places({"trial_uri": uri}, "t"), b"WORKDIR /work/repo")
    assert scrub(text.encode()).decode() == expected


KEYS = st.sampled_from(
    [
        "source",
        "message",
        "tool_calls",
        "observation",
        "results",
        "content",
        "arguments",
        "function",
        "extra",
        "metrics",
        "source_call_id",
        "text",
        "subagent_trajectory_ref",
        "timestamp",
        "is_copied_context",
        "llm_call_count",
        "reasoning_content",
        "id",
        "name",
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", "agent", "{}", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(st.lists(st.dictionaries(KEYS, VALUES).map(lambda step: {"source": "agent"} | step), min_size=1, max_size=4))
def test_mending_a_mended_trajectory_changes_nothing(steps):
    def mended(data):
        return encode_trajectory(AtifNormalizer("agent", "1", str).trajectory(parse_leniently(data)))

    once = mended(json.dumps({"steps": steps}).encode())
    assert json.loads(mended(once)) == json.loads(once)
