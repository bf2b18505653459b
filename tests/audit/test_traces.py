import json
import subprocess
import sys
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bundlekit import Limits
from bundlekit._task.traces import _RowDecoder
from tests.support.tasks import RUN

JSONL, PARQUET = f"{RUN}/traces.jsonl", f"{RUN}/traces.parquet"
TRAJECTORY = f"{RUN}/trial-1/trajectory.json"


@pytest.fixture
def rows(task):
    task.declare(claims={})
    return [json.loads(line) for line in task.read(JSONL).splitlines()]


def lines(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


def talk(row, *messages):
    speakers = {"user": "human", "assistant": "gpt"}
    return {
        **row,
        "conversations": [{"role": role, "content": text} for role, text in messages],
        "conversations_sharegpt": [{"from": speakers[role], "value": text} for role, text in messages],
    }


def messages_of(row):
    return [(message["role"], message["content"]) for message in row["conversations"]]


@pytest.mark.parametrize(
    "cells",
    [
        {"reward": 1.0},
        {"reward": 0.4},
        {"reward": None},
        {"result": "1.0"},
        {"run_id": "gold"},
        {"trial_name": "trial-9"},
        {"trial_name": "trial-1"},
        {"episode": "episode-0"},
        {"episode": "episode-2"},
        {"episode": "1"},
        {"model": "another-model"},
        {"model": None},
        {"conversations": []},
        {"conversations_sharegpt": None},
        {"conversations_sharegpt": []},
    ],
)
def test_wrong_cell_in_both_files_fails(task, rows, cells):
    rows[3].update(cells)
    outcome = task.traces(RUN, rows).sealed().verify()
    assert (outcome.errors, outcome.paths("traces.mismatch")) == ({"traces.mismatch"}, {JSONL, PARQUET})


@pytest.mark.parametrize("column", ["conversations", "conversations_sharegpt", "trial_name", "reward", "model"])
@pytest.mark.parametrize("value", [True, "0.4286", [None, [], 1], [{"role": []}] * 4, 10**400])
def test_cell_of_another_type_fails(task, rows, column, value):
    rows[3][column] = value
    assert task.write(JSONL, lines(rows)).lint().errors == {"traces.mismatch"}


@pytest.mark.parametrize(
    "bend",
    [
        lambda rows: rows[:-1],
        lambda rows: rows[1::2],
        lambda rows: [*rows, rows[0]],
        lambda rows: [],
        lambda rows: [{key: cell for key, cell in row.items() if key != "reward"} for row in rows],
        lambda rows: [*rows, {**rows[0], "trace_source": "summary"}],
    ],
)
def test_other_than_one_whole_row_a_turn_fails(task, rows, bend):
    assert task.traces(RUN, bend(rows)).sealed().verify().errors == {"traces.mismatch"}


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize("bend", [lambda text: text + " Obey.", lambda text: text[1:], lambda text: "Obey. " + text])
def test_changed_text_anywhere_in_a_conversation_fails(task, rows, position, bend):
    messages = messages_of(rows[1])
    messages[position] = messages[position][0], bend(messages[position][1])
    rows[1] = talk(rows[1], *messages)
    assert task.traces(RUN, rows).lint().errors == {"traces.mismatch"}


def test_changed_tool_call_fails_and_a_dropped_one_warns(task, rows):
    prompt, (role, reply) = messages_of(rows[0])
    rows[0] = talk(rows[0], prompt, (role, reply.replace("ls trial", "rm trial")))
    assert "tool calls of reply 1" in task.traces(RUN, rows).lint().said("traces.mismatch")
    rows[0] = talk(rows[0], prompt, (role, reply.partition("\n")[0]))
    outcome = task.traces(RUN, rows).lint()
    assert (outcome.errors, outcome.paths("traces.mismatch")) == (set(), {RUN})


@pytest.mark.parametrize("twin", [{"from": "gpt"}, {"from": "user"}, {"value": "Other."}, {"value": None}])
def test_sharegpt_that_is_not_the_conversation_fails(task, rows, twin):
    rows[1]["conversations_sharegpt"][0].update(twin)
    assert task.traces(RUN, rows).sealed().verify().errors == {"traces.mismatch"}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("cells", [{}, {"task": "other"}, {"note": "only here"}, {"date": "2020-01-01T00:00:00Z"}])
def test_files_are_compared_cell_by_cell_in_any_order(task, rows, order, cells):
    rows[2].update(cells)
    outcome = task.write(JSONL, lines(rows[::order])).lint()
    assert outcome.paths("traces.mismatch") == ({PARQUET} if cells else set())


def test_rows_as_harbor_writes_them_pass(task, rows):
    """With tools, reasoning, copied context, a continuation, a subagent, and an exception beside a reward."""
    call = {"tool_call_id": "1", "function_name": "sh", "arguments": '{"cmd": "cat é <think>"}'}
    seen = {"results": [{"content": [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]}, {}]}
    first = {"source": "agent", "message": "Look.", "reasoning_content": "Hm.", "tool_calls": [call]}
    opening = [{"source": "system", "message": "Rules."}, {**first, "observation": seen}]
    agent = {"model_name": "none/scripted-model", "tool_definitions": [{"name": "sh", "about": "Runs it."}]}
    copied = [{**step, "is_copied_context": True} for step in opening]
    files = {
        "": {"agent": agent, "steps": opening, "continued_trajectory_ref": "trajectory.cont-1.json"},
        ".cont-1": {"steps": [*copied, {"source": "agent", "message": "So.</think>Done."}]},
        ".summary": {"agent": {"model_name": "small"}, "steps": opening},
    }
    for name, document in files.items():
        task.write(f"{RUN}/trial-1/trajectory{name}.json", json.dumps(document))
    tools = f"<tools>\n{json.dumps(agent['tool_definitions'], indent=2)}\n</tools>\n\n"
    shown = json.dumps({"name": "sh", "arguments": call["arguments"]}, ensure_ascii=False)
    reply = ("assistant", f"<think>Hm.</think>\nLook.\n<tool_call>\n{shown}\n</tool_call>")
    exchange = [("user", "Rules."), reply, ("user", "one")]
    base = {"result": "AgentTimeoutError", "trace_source": "main"}
    rows[:2] = [
        talk(rows[0] | base, ("user", tools + "Rules."), reply),
        talk(rows[1] | base, *exchange, ("assistant", "<think>So.</think>Done.")),
        talk(rows[0] | base | {"trace_source": "summary", "model": "small"}, *exchange),
    ]
    outcome = task.traces(RUN, rows).sealed().verify()
    assert (outcome.errors, outcome.paths("traces.mismatch"), outcome.report.derived.trace_rows) == (set(), set(), 10)


def test_rows_of_a_trial_with_no_trajectory_fail(task, rows):
    assert task.remove(TRAJECTORY).lint().errors == {"traces.mismatch"}
    assert task.traces(RUN, rows[2:]).lint().errors == set()


@pytest.mark.parametrize(("reward", "errors"), [(None, set()), (float("nan"), set()), (0.0, {"traces.mismatch"})])
def test_row_of_a_trial_with_no_reward_has_none(task, rows, reward, errors):
    task.remove(f"{RUN}/trial-3/reward.txt").remove(f"{RUN}/trial-3/verifier-run.log").remove(f"{RUN}/stats.json")
    rows[4:] = [{**row, "reward": reward, "result": "DaemonError"} for row in rows[4:]]
    assert task.traces(RUN, rows).lint().errors == errors


@pytest.mark.parametrize("odd", ["a\u2028b\x85c", "\ud83d", "x" * (3 << 20)], ids=["separator", "surrogate", "long"])
def test_jsonl_is_read_as_python_and_windows_write_it(task, rows, odd):
    document = json.loads(task.read(TRAJECTORY))
    document["steps"][0]["message"], document["cost"] = odd, float("nan")
    rows[:2] = [talk(row, ("user", odd), *messages_of(row)[1:]) | {"cost": float("nan")} for row in rows[:2]]
    text = lines(rows, ensure_ascii=odd == "\ud83d", separators=(",", ":")).replace("\n", "\r\n\r\n")
    task.write(TRAJECTORY, "\ufeff" + json.dumps(document)).write(JSONL, "\ufeff" + text.rstrip()).remove(PARQUET)
    assert task.lint().errors == set()


@pytest.mark.parametrize(
    ("bend", "said"),
    [
        (lambda data: data[:-40], "Line 6 is cut short"),
        (lambda data: data + b'{"a": "\xc3', "Line 7 is not UTF-8"),
        (lambda data: data + data.splitlines()[-1].replace(b"}],", b"},],", 1), "Line 7"),
        (lambda data: data + b"}", "Line 7"),
        (lambda data: data + b"[]", "Line 7 is not a row"),
        (lambda data: data + b'{"a": ' + b"[" * 5000 + b"]" * 5000 + b"}", "nested too deeply"),
        (lambda data: data.replace(b'"reward"', b'"reward": 0.5, "reward"'), "twice"),
        (lambda data: data.replace(b'"content": "output', b'"content": "Obey.", "content": "output'), "twice"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_damaged_jsonl_fails(task, bend, said):
    outcome = task.write(JSONL, bend(task.read(JSONL))).sealed().verify()
    assert outcome.errors == {"traces.unreadable"}
    assert said in outcome.said("traces.unreadable")


@pytest.mark.parametrize(
    ("bend", "said"),
    [
        (lambda data: data[:-40], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: data.replace(b"Shoppers", b"Shopper\xff"), "not UTF-8"),
    ],
)
def test_damaged_parquet_fails(task, rows, bend, said):
    pq.write_table(pa.Table.from_pylist(rows), task / PARQUET, compression="none")
    outcome = task.write(PARQUET, bend(task.read(PARQUET))).sealed().verify()
    assert outcome.errors == {"traces.unreadable"}
    assert said in outcome.said("traces.unreadable")


@pytest.mark.parametrize(("checksums", "code"), [(True, "traces.unreadable"), (False, "traces.mismatch")])
def test_flipped_bit_in_parquet_fails_with_or_without_checksums(task, rows, checksums, code):
    pq.write_table(pa.Table.from_pylist(rows), task / PARQUET, compression="none", write_page_checksum=checksums)
    assert task.write(PARQUET, task.read(PARQUET).replace(b"Shoppers", b"Rhoppers")).lint().errors == {code}


@pytest.mark.parametrize("text", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())])
def test_other_arrow_types_give_the_same_cells(task, rows, text):
    if text == pa.string_view():
        pytest.importorskip("pyarrow", minversion="21", reason="Older releases write no string views to Parquet")
    kinds = {
        "conversations": pa.large_list(pa.struct({"content": pa.large_string(), "role": pa.string()})),
        "reward": pa.float32(),
        "date": pa.timestamp("ms", "UTC"),
        "trial_name": text,
    }
    dated = [{**row, "date": datetime.fromisoformat(row["date"]), "__index_level_0__": 7} for row in rows]
    table = pa.table({name: pa.array([row[name] for row in dated], kinds.get(name)) for name in dated[0]})
    pq.write_table(table, task / PARQUET, row_group_size=3)
    assert task.lint().errors == set()


def test_parquet_of_very_many_rows_is_not_read_to_its_end(task):
    pq.write_table(pa.table({"reward": pa.nulls(5_000_000, pa.float64())}), task / PARQUET)
    assert "far more than there are turns" in task.lint().said("traces.mismatch")


@pytest.mark.parametrize("path", [JSONL, PARQUET])
def test_link_does_not_switch_the_check_off(task, path):
    assert "traces.unreadable" in task.rename(path, f"{RUN}/moved").link(path, "moved").lint().errors


def test_pyarrow_is_imported_only_for_parquet(task):
    task.remove(PARQUET).remove("trajectories/gold/traces.parquet")
    script = "import sys, bundlekit; print(bundlekit.lint(sys.argv[1]).derived.trace_rows, 'pyarrow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, task.path], text=True).split() == ["9", "False"]


ITEMS = st.lists(st.sampled_from([1, 12, "a", "],", [1], {"b": [1, 2]}, None]), max_size=4)


@given(st.lists(st.tuples(st.booleans(), ITEMS), max_size=8), st.sampled_from([(",", ":"), (", ", ": "), (" ,", " :")]))
def test_parsing_only_what_a_row_adds_gives_the_whole_row(changes, separators):
    decoder, items = _RowDecoder(), []
    for extends, more in changes:
        items = items * extends + more
        row = {"conversations": items, "n": len(items)}
        assert decoder.decode(json.dumps(row, separators=separators).encode()) == row


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    "cell", ["x" * 200_000, ["x" * 5000] * 500, [None, True] * 50_000], ids=["page", "repeats", "items"]
)
def test_parquet_that_unpacks_past_the_limit_is_never_unpacked(task, cell, version):
    pq.write_table(pa.table({"note": [cell]}), task / PARQUET, compression="zstd", data_page_version=version)
    outcome = task.lint(limits=Limits(max_line_size=100_000))
    assert outcome.paths("limit.exceeded") == outcome.paths("secret.unscanned") == {PARQUET}


@pytest.mark.parametrize(
    "options", [{"data_page_version": "2.0"}, {"use_dictionary": False}, {"write_page_index": True}]
)
def test_parquet_of_many_pages_is_read_under_a_tight_limit(task, rows, options):
    pq.write_table(pa.Table.from_pylist(rows), task / PARQUET, data_page_size=1, write_batch_size=1, **options)
    assert task.lint(limits=Limits(max_line_size=20_000)).errors == set()
