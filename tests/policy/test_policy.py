import shutil
from pathlib import Path

import pytest

import bundlekit
from bundlekit._policy.policy import read_policy
from bundlekit._policy.schema import is_acceptable
from tests.audit.test_binding import bind
from tests.support.packs import Pack
from tests.support.tasks import GATES

VENDOR, LAB = '[[signers]]\nname = "vendor"\nfile = "vendor.pub"\n', '[[attesters]]\nname = "lab"\nfile = "lab.pub"\n'


@pytest.fixture
def policy(tmp_path, key, other_key):
    shutil.copy(key.public, tmp_path / "vendor.pub")
    shutil.copy(other_key.public, tmp_path / "lab.pub")

    def written(text):
        (tmp_path / "policy.toml").write_text(text)
        return tmp_path / "policy.toml"

    return written


def test_the_example_loads(policy):
    assert (
        read_policy(policy((Path(__file__).parents[2] / "docs/policy.example.toml").read_text())).overlap.repo == 0.05
    )


@pytest.mark.parametrize(
    ("rule", "met", "broken"),
    [
        ("min_signers", "1", "2"),
        ("accept.formats", '["predev-task/1"]', '["files/1"]'),
        ("accept.licenses", '["mit"]', '["Apache-2.0"]'),
        ("rights.uses", '["training"]', '["resale"]'),
        ("rights.exclusive", "false", "true"),
        ("evidence.gates", '["oracle", "faulty"]', '["cold-cache"]'),
        ("evidence.band", "[0.3, 0.8]", "[0.9, 1]"),
    ],
)
def test_each_rule_accepts_and_refuses(task, policy, rule, met, broken):
    gates = {name: gate[0] for name, gate in GATES.items() if name != "cold"}
    task.remove("qa-evidence/cold").declare(rights={"uses": ["training"]}, gates=gates).sealed()
    assert task.verify(policy=policy(f"{rule} = {met}")).verdict == "pass"
    assert task.verify(policy=policy(f"{rule} = {broken}")).errors == {"policy.violated"}


@pytest.mark.parametrize("rule", ["evidence.bound = true", "evidence.min_repeats = 2"])
def test_bound_and_repeated_evidence(task, policy, rule):
    assert task.sealed().verify(policy=policy(rule)).errors == {"policy.violated"}
    assert task.verify(policy=policy(rule), integrity_only=True).verdict == "incomplete"
    for folder in (f"qa-evidence/{name}" for name in GATES):
        bind(task, folder, repeats=[{"reward": task.read(f"{folder}/reward.txt").decode().strip()}] * 2)
    assert task.sealed().verify(policy=policy(rule)).verdict == "pass"


def test_spdx_operators():
    cases = {"MIT OR ISC": True, "MIT AND ISC": False, "MIT OR ISC AND Zlib": True, "(MIT OR ISC) AND Zlib": False}
    cases["((MIT OR ISC) AND MIT) OR Zlib"] = True
    assert {each: is_acceptable(each, frozenset({"mit"})) for each in cases} == cases


def test_a_revoked_key_is_refused_everywhere(bundle, policy, key, tmp_path):
    keyid = bundle.sealed().verify().report.signers[0].keyid
    (tmp_path / "revoked").write_text(f"@revoked {key.public.read_text()}")
    assert bundle.verify(trust=[key.public, tmp_path / "revoked"]).errors == {"signature.revoked"}
    for entry in (keyid, "vendor.pub", key.public.read_text().strip()):
        file = policy(f'revoked = ["{entry}"]\n{VENDOR}')
        assert bundle.verify(policy=file).errors == bundle.unpack(tmp_path / "out", policy=file).errors
        assert bundlekit.replay(bundle, policy=file).findings[0].code == "signature.revoked"
        assert bundle.verify(policy=file).errors == {"signature.revoked"}


def test_only_the_named_lab_attests_and_it_signs_no_bundle(bundle, policy, key, other_key, tmp_path):
    file, made = policy(f'{VENDOR}{LAB}[[attestations]]\nkind = "verify"\nsigned_by = ["lab"]'), tmp_path / "a.att"
    for signer, errors in ((key, {"policy.violated"}), (other_key, set())):
        bundle.sealed().verify(attest=made, key=signer.private)
        assert bundle.verify(policy=file, attestation=made).errors == errors
    bundle.write("new", "text").sealed(key=other_key.private)
    assert bundle.verify(policy=file, trust=other_key.public).errors == {"signature.untrusted"}


def test_a_part_may_stay_withheld(task, policy):
    public = task.sealed(withhold="env/tests").packed()
    assert public.verify(policy=policy('accept.withheld = ["env/solution"]')).verdict == "incomplete"
    report = public.verify(policy=policy('accept.withheld = ["env/tests/"]')).report
    assert report and "env/tests withheld" in report.headline


def test_a_pack_and_its_tasks_are_regraded(policy, key, tmp_path):
    pack = Pack.example(tmp_path / "pack", key, 2)
    pack.copy("task-001", "task-003")
    report = pack.sealed().verify(policy=policy('severity.pack.task-duplicate = "note"'), jobs=1).report
    assert report and "waived" in report.headline and "fail" not in {check.status for check in report.checks}
    report = pack.verify(policy=policy('severity.evidence.unbound = "error"'), jobs=2).report
    assert report.pack.rejected == 3 and ("task-binding", "fail") in {(c.name, c.status) for c in report.checks}


def test_a_receipt_outlives_the_vendors_key(bundle, policy, other_key, tmp_path):
    receipt = tmp_path / "receipt.att"
    first = bundle.sealed().verify(policy=policy(VENDOR), trust=None, attest=receipt, key=other_key.private).report
    later = {"policy": policy(VENDOR + "expires = 2020-01-01"), "trust": other_key.public, "attestation": receipt}
    outcome = bundle.verify(**later)
    [shown] = outcome.report.attestations
    assert (outcome.errors, shown.verdict) == ({"signature.expired"}, "pass") and first.policy.sha256 in shown.scope
    assert not bundle.write("README.md", "changed").verify(**later).report.attestations


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('accept.licences = ["MIT"]', "`licenses`"),
        ('severity.leak.solutoin = "note"', "`leak.solution`"),
        ('severity.tree.file-modified = "note"', "cannot be waived"),
        ('format = "bundlekit.policy/2"', "Upgrade"),
        ('min_signers = "2"', "whole number"),
        ("min_signers = 2\rrevoked = []\r", "CR alone"),
        ("min_signers =\u00a02", "U\\+00A0"),
        ("```toml\nmin_signers = 2\n```", "Markdown"),
        (VENDOR + 'expires = "01/02/2027"', "year first"),
    ],
)
def test_mistakes_are_named(policy, text, said):
    with pytest.raises(bundlekit.UsageError, match=said):
        read_policy(policy(text))


def test_a_pack_needs_both_signers_and_keeps_its_receipt(policy, key, other_key, tmp_path):
    pack, receipt = Pack.example(tmp_path / "pack", key, 2).sealed(), tmp_path / "receipt.att"
    both = {"trust": [key.public, other_key.public], "jobs": 1}
    assert pack.verify(policy=policy("min_signers = 2"), **both).errors == {"policy.violated"}
    pack.verify(attest=receipt, key=other_key.private, jobs=1)
    later = pack.verify(policy=policy(VENDOR + "expires = 2020-01-01"), attestation=receipt, **both)
    assert later.errors == {"signature.expired"} and later.report.attestations[0].verdict == "pass"
    revoking = policy('revoked = ["lab.pub"]')
    assert pack.verify(policy=revoking, attestation=receipt, **both).errors == {"signature.revoked"}
    assert pack.sealed(key=other_key.private).verify(policy=policy("min_signers = 2"), **both).verdict == "pass"
