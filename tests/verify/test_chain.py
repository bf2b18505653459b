from itertools import permutations

import pytest

import bundlekit
from bundlekit._report.report import BundleInfo
from bundlekit._verify.chain import chain_findings
from tests.support import Outcome
from tests.support.packs import Pack, small_task


def delivery(name, previous=None, producer="Vendor", supersedes=None, format="predev-pack/1"):
    ids = {"previous": previous, "supersedes": supersedes}
    fields = {"producer": producer} | {key: "sha256:" + value * 64 for key, value in ids.items() if value}
    return name, BundleInfo(name, format, "sha256:" + name * 64), fields


@pytest.mark.parametrize(
    ("given", "status", "said"),
    [
        ([("a",), ("b", "a"), ("c", "b")], "pass", ""),
        ([("a",), ("b", "a"), ("b", "a")], "pass", ""),
        ([("b", "a"), ("c", "b")], "skipped", "was not given"),
        ([("a",), ("c", "b")], "fail", "gap"),
        ([("b", "a"), ("d", "c")], "fail", "gap"),
        ([("a",), ("b", "a"), ("c", "a")], "fail", "forks"),
        ([("a",), ("b", "a"), ("c", "a", "Vendor", "b"), ("d", "c")], "pass", ""),
        ([("a",), ("b", "a"), ("c",), ("d", "c")], "fail", "two starts"),
        ([("a",), ("b", "a"), ("c",)], "pass", "two starts"),
        ([("a", "b"), ("b", "a")], "fail", "cycle"),
        ([("a",), ("b", "a", "Other")], "fail", "another producer"),
        ([("a",), ("b", "a"), ("c", None, "Other"), ("d", "c", "Other")], "pass", ""),
        ([("a",), ("b", "a"), ("c", None, "Vendor", None, "predev-task/1")], "pass", ""),
        ([("a",), ("b",)], "skipped", ""),
    ],
)
def test_a_chain_is_judged_alike_in_any_order(given, status, said):
    for order in permutations(given):
        check, findings = chain_findings([delivery(*each) for each in order])
        assert check.status == status
        assert [said in each.message for each in findings] == [True] * bool(said)


def test_verify_finds_the_missing_delivery(tmp_path, key):
    packs, link = [], {}
    for month in ("may", "june", "july"):
        packs.append(Pack.example(tmp_path / month, key, 0, **link))
        packs[-1].add(f"{month}-1")
        link = {"previous": packs[-1].sealed().verify(jobs=1).report.bundle.id}

    def verify(*given):
        return Outcome(bundlekit.verify(given, trust=key.public, jobs=1))

    assert verify(*reversed(packs)).verdict == "pass"
    assert verify(packs[2], packs[0]).errors == {"pack.chain-broken"}
    later = verify(*packs[1:])
    assert (later.verdict, "pack.chain-unchecked" in later.notes) == ("pass", True)
    tasks = verify(*(small_task(tmp_path / name, key).sealed() for name in "ab"))
    assert (tasks.verdict, [each for each in tasks.report.checks if each.name == "chain"]) == ("pass", [])
