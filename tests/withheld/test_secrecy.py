"""Nothing public tells what a part holds, and signing refuses where the vendor's own files do."""

import base64
import hashlib
import json

import pytest
import zstandard
from blake3 import blake3

import bundlekit
from tests.audit.test_binding import bind, digest
from tests.gates.graded import Graded
from tests.support.packs import Pack
from tests.support.tasks import GATES, HIDDEN_TESTS, REPO, SOLVED_CART

GRADERS = ["env/solution", "env/tests"]
GIVEAWAY = "leak.withheld"


def secrets_of(bundle, folders):
    """Every name, line and digest in these folders that no public file of the vendor's has too."""
    found = set()
    for folder in (bundle / each for each in folders):
        above = [each for each in folder.parents if bundle.path in each.parents]
        found |= {digest(each)[7:] for each in (folder, *above)}
        for file in (path for path in folder.rglob("*") if path.is_file()):
            data = file.read_bytes()
            blob = b"blob %d\0%b" % (len(data), data)
            found |= {each.hexdigest() for each in (hashlib.sha256(data), hashlib.sha1(data), hashlib.sha1(blob))}
            found |= {blake3(data).hexdigest(), file.name, *(line for line in data.decode().split("\n") if line[12:])}
    repo = "".join(path.read_text() for path in (bundle / REPO).rglob("*") if path.is_file())
    return {each for each in found if each.strip() not in repo}


def public_text(archive):
    data = zstandard.ZstdDecompressor().stream_reader(archive.read(), read_across_frames=True).read()
    return data.decode(errors="replace") + "".join(each.read_text() for each in archive.path.parent.glob("*.sha256"))


def payload(path):
    return base64.b64decode(json.loads(path.read_bytes())["payload"]).decode()


def told(secrets, text):
    return {each for each in secrets if each in text}


@pytest.fixture
def graded(tmp_path, key):
    return Graded.example(tmp_path / "calc", key).recorded(repeat=2)


@pytest.fixture
def bound(task):
    for name in GATES:
        bind(task, f"qa-evidence/{name}")
    return task


def test_no_public_byte_tells_of_a_part_however_often_it_is_signed(graded):
    secrets = secrets_of(graded, GRADERS) | {graded.json("qa-evidence/oracle/run.json")["repeats"][0]["start"][7:]}
    before = b"".join(graded.contents().values()).decode()
    assert {"run.sh", "canonical.patch", digest(graded / "env/tests")[7:]} < told(secrets, before)
    signed = graded.sealed(withhold=GRADERS, lint=True).contents()
    assert not told(secrets, public_text(graded.packed()))
    assert graded.sealed(lint=True).contents() == signed
    assert not told(secrets, public_text(graded.recorded().packed(lint=True)))
    assert all(gate.bound for gate in graded.verify().report.derived.gates)


def test_the_generated_tables_keep_withheld_rewards_back(graded):
    assert "0.5000" in graded.read("qc-report.md").decode()
    graded.write("qc-report.md", graded.read("qc-report.md").replace(b"\n", b"\r\n") + b"| Our | own |\r\n")
    assert b"0.5000" not in graded.sealed(withhold="qa-evidence/nop").read("qc-report.md")
    assert b"| oracle | oracle | 1 | 2/2 | 1.0000 |" in graded.read("qc-report.md")
    assert graded.read("qc-report.md").endswith(b"| Our | own |\r\n")
    assert b"0.5000" not in graded.recorded().read("qc-report.md")


def test_a_pack_and_its_receipt_tell_nothing(tmp_path, key):
    pack = Pack.example(tmp_path / "pack-1", key, 2)
    task = bind(pack.task("task-001"), "qa-evidence/nop")
    secrets = secrets_of(task, GRADERS) - {"--- a/main.py", "+++ b/main.py"}
    task.write("env/solution/broken.patch", "@@ -1 +1 @@\nnonsense\n")
    assert not told(secrets, public_text(pack.sealed(withhold=GRADERS).packed()))
    outcome = pack.verify(attest=tmp_path / "receipt", key=key.private)
    assert "broken.patch" in outcome.report.to_json()
    assert not told(secrets | {"broken.patch"}, payload(tmp_path / "receipt"))


def test_an_attestation_reduces_a_part_to_its_folder(task, tmp_path, key):
    task.write(f"{REPO}/copy.py", HIDDEN_TESTS).sealed_carelessly(withhold=GRADERS)
    outcome = task.verify(attest=tmp_path / "receipt", key=key.private)
    assert "test_vouchers.py" in outcome.said("leak.tests")
    assert "leak.tests" in payload(tmp_path / "receipt")
    assert not told(secrets_of(task, GRADERS), payload(tmp_path / "receipt"))


def test_a_scan_of_a_part_is_attested_by_its_folder(task, tmp_path, key):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/test_vouchers.py").write_text(HIDDEN_TESTS)
    archive = task.sealed(withhold=GRADERS).packed()
    part = archive.path.with_name("task-001.withheld.tar.zst")
    options = {"against": tmp_path / "corpus", "attest": tmp_path / "scan", "key": key.private}
    report = bundlekit.dedup(archive, with_parts=part, **options)
    assert [match.path for match in report.matches] == ["env/tests/test_vouchers.py"]
    assert [match["path"] for match in json.loads(payload(tmp_path / "scan"))["predicate"]["matches"]] == ["env/tests"]
    assert not told(secrets_of(task, GRADERS), payload(tmp_path / "scan"))


def test_a_fingerprint_file_is_that_of_the_public_archive(task, tmp_path):
    archive = task.sealed(withhold=GRADERS).packed()
    part = archive.path.with_name("task-001.withheld.tar.zst")
    bundlekit.fingerprint(task, tmp_path / "own")
    bundlekit.fingerprint(archive, tmp_path / "public")
    bundlekit.fingerprint(archive, tmp_path / "asked", with_parts=part)
    assert (tmp_path / "own").read_bytes() == (tmp_path / "public").read_bytes() != (tmp_path / "asked").read_bytes()


def test_salted_evidence_still_goes_stale(bound):
    bound.sealed(withhold=GRADERS).write("env/tests/setup.sh", "#!/bin/bash\nfalse\n")
    assert bound.sign().errors == {"evidence.stale"}
    assert bound.sealed().verify().errors == {"evidence.stale"}
    assert not bound.write("env/tests/setup.sh", "#!/bin/bash\ntrue\n").sign().errors


def test_stale_evidence_is_salted_too(bound):
    earlier = digest(bound / "env/tests")[7:]
    bound.write("env/tests/extra.txt", "x").sealed(withhold="env/tests")
    assert earlier not in public_text(bound.packed())
    assert bound.verify().errors == {"evidence.stale"}


def test_evidence_stays_bound_as_the_parts_change(bound):
    plain = json.loads(bound.read("qa-evidence/nop/run.json"))
    for folders in (["env/tests"], [f"{REPO}/shop", "qa-evidence"], ["env"], []):
        bound.declare(withheld=folders)
        linted = bound.lint()
        assert {each.code for each in linted.report.findings} <= {GIVEAWAY}
        assert linted.paths(GIVEAWAY) == bound.sign().paths(GIVEAWAY)
        assert not bound.verify().report.findings
        record = bound.read("qa-evidence/nop/run.json").decode()
        assert ("task.toml" in record) == (folders != ["env"])
        assert (plain["inputs"]["env/environment"] in record) == (folders in (["env/tests"], []))
    assert json.loads(record) == plain
    assert not (bound / "PROVENANCE.withheld").exists()


def test_a_lost_salt_leaves_evidence_unbound_and_not_stale(bound):
    outcome = bound.sealed(withhold="env/tests").remove("PROVENANCE.withheld").lint()
    assert (outcome.errors, outcome.warnings) == (set(), {"evidence.unbound"})


def test_signing_refuses_each_public_file_that_gives_a_part_away(task):
    log = "qa-evidence/nop/verifier-run.log"
    task.write(log, b"FAILED ::test_expired_voucher_is_worth_nothing_at_the_till\n" + task.read(log))
    task.write("qc-report.md", "We ran test_vouchers.py.\n").write("notes.json", json.dumps({"saved": SOLVED_CART}))
    task.link("grader", "env/tests/run.sh").write("sums", hashlib.sha256(HIDDEN_TESTS.encode()).hexdigest())
    found = task.sign(withhold=GRADERS).paths(GIVEAWAY)
    assert found == {"qc-report.md", "notes.json", "grader", "sums"}


def test_signing_is_quiet_when_nothing_is_given_away(bound):
    bound.write(f"{REPO}/tests/test_old.py", "def test_subtotal_adds_up():\n    pass\n").write("README.md", "test_old")
    bound.write("env/tests/test_old.py", "def test_subtotal_adds_up():\n    assert 1 + 1 == 2, 'it must add up'\n")
    assert not bound.sign(withhold=[*GRADERS, "qa-evidence", "trajectories"], lint=False).warnings


def test_a_plain_bundle_is_refused_for_a_copy(bundle):
    assert bundle.write("copy", bundle.read("bin/run.sh")).sign(withhold="bin").paths(GIVEAWAY) == {"copy", "run"}
