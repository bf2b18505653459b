import json

import pytest

RUNS = ["pass-at-3"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"reward": {"kind": "weighted"}}, "reward.layers"),
        ({"reward": {"kind": "binary", "layers": {}}}, "reward.layers"),
        ({"calibration": {"runs": ["other"], "band": [0.3, 0.8]}}, "does not declare"),
        ({"calibration": {"runs": RUNS * 2, "band": [0.3, 0.8]}}, "twice"),
        ({"calibration": {"runs": RUNS, "band": [0.8, 0.3]}}, "lower end"),
        ({"gates": {"oracle": "faulty"}}, "must have the kind oracle"),
        ({"gates": {"NOP": "conforming"}}, "must have the kind nop"),
        ({"gates": {"renamed": "KIND"}}, "conforming, faulty"),
        ({"gates": {"renamed": ["faulty"]}}, "'renamed'"),
        ({"runs": {"gold": {"model": "m", "trials": 1}}}, "gold"),
    ],
    ids=str,
)
def test_fields_that_contradict_each_other(task, fields, said):
    outcome = task.declare(**fields).sealed().verify()
    assert outcome.errors == {"layout.invalid"}
    assert said in outcome.said("layout.invalid")


@pytest.mark.parametrize(
    ("key", "slip"),
    [
        ("gates", "gate"),
        ("gates", "gtaes"),
        ("reward", "Reward"),
        ("calibration", "callibration"),
        ("gold_turns", "goldTurns"),
        ("weight", "wieght"),
        ("kind", "type"),
    ],
)
def test_a_near_miss_is_pointed_out(task, key, slip):
    task.write("manifest.json", task.read("manifest.json").decode().replace(f'"{key}":', f'"{slip}":'))
    assert f"{slip}` is ignored. Is it meant to be `{key}`?" in task.lint().said("layout.misspelt-key")


def test_a_key_in_the_wrong_place_is_pointed_out(task):
    assert "inside `claims`" in task.declare(claims={}, gold_turns=9).lint().said("layout.misspelt-key")


def test_other_keys_are_allowed(task):
    ours = dict.fromkeys(["date", "notes", "product", "tags", "$schema", "sources_checked", "third_party_audit"], 1)
    outcome = task.declare(**ours).sealed().verify()
    assert (outcome.verdict, outcome.paths("layout.misspelt-key")) == ("pass", set())
    assert ours.items() <= json.loads(task.read("manifest.json")).items()
