"""dedup, fingerprint and verify --fingerprint on packs and with withheld parts."""

import base64
import json

import pytest

import bundlekit
from bundlekit._dedup.fingerprint import encode_fingerprints, read_fingerprint_file
from tests.support.bundles import Outcome
from tests.support.packs import Pack, small_task

MAIN = "env/environment/repo/main.py"
TEST = "env/tests/test.sh"


def dedup(paths, *against, **options):
    return Outcome(bundlekit.dedup(paths, against=against, **{"jobs": 1, **options}))


def verdicts(outcome):
    return {task.name: task.verdict for task in outcome.report.tasks}


def corpus_of(tmp_path, *texts):
    (folder := tmp_path / "corpus").mkdir()
    for number, text in enumerate([b"nothing that any task has " * 20, *texts]):
        (folder / f"{number}.txt").write_bytes(text)
    return folder


def withheld_of(archive):
    return next(archive.path.parent.glob("*.withheld.tar.zst"))


@pytest.fixture
def pack(tmp_path, key):
    return Pack.example(tmp_path / "pack-1", key, count=3)


def test_each_task_gets_a_verdict_and_paths_start_at_the_pack(pack, tmp_path, carrier):
    corpus = corpus_of(tmp_path, b"# a header\n" + pack.task("task-002").read(MAIN))
    outcome = dedup(pack.sealed().carried(carrier), corpus, jobs=2)
    assert verdicts(outcome) == {"task-001": "pass", "task-002": "fail", "task-003": "pass"}
    [match] = outcome.report.matches
    assert (match.path, match.role, match.task, match.bundle) == (f"tasks/task-002/{MAIN}", "repo", "task-002", None)
    assert match.lines[0][0] <= 2 and match.lines[-1][1] >= 18
    assert outcome.paths("dedup.overlap") == {
        f"tasks/task-002{path}" for path in ("", "/env/environment/repo", f"/{MAIN}")
    }
    assert outcome.report.bundle.id == pack.verify().report.bundle.id


def test_tasks_that_share_a_large_file_each_get_its_lines(pack, tmp_path):
    text = pack.task("task-001").read(MAIN) + b"\n" * 300_000
    for name in ("task-002", "task-003"):
        pack.task(name).write(MAIN, text)
    outcome = dedup(pack, corpus_of(tmp_path, text), jobs=2)
    assert [match.lines for match in outcome.report.matches if match.kind == "exact"] == [[(1, 300_020)]] * 2


def test_every_failing_task_is_named_and_third_party_is_each_tasks_own(pack, tmp_path):
    for number in range(20):
        pack.add(f"same-{number}", repo="shared")
    vendored = pack.task("same-0").read(MAIN)
    for name, globs in (("task-001", ["lib/**"]), ("task-002", [])):
        pack.task(name).write("env/environment/repo/lib/v.py", vendored).declare(third_party=globs)
    outcome = dedup(pack, corpus_of(tmp_path, vendored))
    failing = {f"tasks/{name}" for name, verdict in verdicts(outcome).items() if verdict == "fail"}
    assert len(failing) == 21 and failing <= outcome.paths("dedup.overlap")
    assert verdicts(outcome)["task-001"] == "incomplete"
    assert len(outcome.report.findings) < 60


def test_volumes_are_one_pack_and_one_alone_cannot_pass(pack, tmp_path, key):
    volumes, corpus = pack.volumes(1), corpus_of(tmp_path)
    whole = dedup(volumes, corpus, attest=tmp_path / "scan.att", key=key.private)
    assert (whole.verdict, len(whole.report.tasks)) == ("pass", 3)
    assert pack.verify(attestation=tmp_path / "scan.att").report.attestations[0].bundles == [whole.report.bundle.id]
    one = dedup(volumes[0], corpus)
    assert (one.verdict, list(verdicts(one).values())) == ("incomplete", ["pass"])
    assert bundlekit.fingerprint(volumes[0], tmp_path / "one.fp").written is None

    assert bundlekit.fingerprint(volumes, tmp_path / "all.fp")
    assert "dedup.unconfirmed" in volumes[0].verify(fingerprint=tmp_path / "all.fp").warnings
    assert bundlekit.verify(volumes, trust=key.public, fingerprint=tmp_path / "all.fp")


def test_a_missing_task_fails_and_an_unread_corpus_leaves_each_incomplete(pack, tmp_path):
    corpus = corpus_of(tmp_path)
    (corpus / "bad.parquet").write_bytes(b"PAR1 and no more")
    outcome = dedup(pack.sealed().remove("tasks/task-003").carried("tar"), corpus)
    assert verdicts(outcome) == {"task-001": "incomplete", "task-002": "incomplete", "task-003": "fail"}


def test_a_packs_fingerprint_file_is_scanned_resolved_and_confirmed(pack, tmp_path):
    file, archive = tmp_path / "pack.fp", pack.write("README.md", "word " * 5).packed()
    assert bundlekit.fingerprint(pack, file)
    outcome = dedup(file, corpus_of(tmp_path, pack.task("task-003").read(TEST)))
    assert verdicts(outcome) == {"task-001": "pass", "task-002": "pass", "task-003": "fail"}
    (tmp_path / "result.json").write_text(outcome.report.to_json())
    resolved = Outcome(bundlekit.fingerprint(archive, resolve=tmp_path / "result.json"))
    assert [match.path for match in resolved.report.matches] == [f"tasks/task-003/{TEST}"]
    assert f"tasks/task-003/{TEST}" in resolved.paths("dedup.overlap")
    assert archive.verify(fingerprint=file).verdict == "pass"

    sketches = read_fingerprint_file(file, bundlekit.Limits()).sketches
    file.write_bytes(encode_fingerprints(sketches[:-1]))
    assert archive.verify(fingerprint=file).errors == {"provenance.mismatch"}
    sketches[-1].probes.pop()
    file.write_bytes(encode_fingerprints(sketches))
    assert "task-003" in archive.verify(fingerprint=file).said("provenance.mismatch")


@pytest.mark.parametrize("is_pack", [False, True])
def test_withheld_parts_stay_out_unless_asked_for(pack, tmp_path, key, is_pack):
    task = pack.task("task-001") if is_pack else small_task(tmp_path / "single", key)
    folder = (pack if is_pack else task).sealed(withhold=["env/tests"])
    archive, corpus = folder.packed(), corpus_of(tmp_path, task.read(TEST))
    part, public, again, whole = withheld_of(archive), *(tmp_path / name for name in ("a.fp", "b.fp", "c.fp"))
    assert dedup(archive, corpus).verdict == "incomplete"
    assert dedup(archive, corpus, with_parts=part).verdict == "fail"

    assert bundlekit.fingerprint(folder, public) and bundlekit.fingerprint(archive, again)
    assert public.read_bytes() == again.read_bytes()
    assert (dedup(public, corpus).verdict, dedup(public, corpus).notes) == ("incomplete", {"tree.withheld"})
    assert bundlekit.fingerprint(archive, whole, with_parts=part)
    [match] = dedup(whole, corpus).report.matches
    assert task.read("PROVENANCE.files").splitlines()[match.entry - 1].endswith(b" env/tests")

    assert archive.verify(fingerprint=public, with_parts=part).verdict == "pass"
    assert archive.verify(fingerprint=whole, with_parts=part).verdict == "pass"
    assert "dedup.unconfirmed" not in archive.verify(fingerprint=public).warnings
    assert "dedup.unconfirmed" in archive.verify(fingerprint=whole).warnings


def test_an_attestation_names_nothing_in_a_part(pack, tmp_path, key):
    pack.task("task-001").rename(TEST, "env/tests/secret_name.sh")
    corpus = corpus_of(tmp_path, pack.read("tasks/task-001/env/tests/secret_name.sh"))
    public = pack.sealed(withhold=["env/tests"]).packed()
    parts = public.path.with_name("pack-1.withheld.tar.zst")
    outcome = dedup(public, corpus, with_parts=parts, attest=tmp_path / "scan.att", key=key.private)
    assert "secret_name" in outcome.report.to_json()
    assert b"secret_name" not in base64.b64decode(json.loads((tmp_path / "scan.att").read_bytes())["payload"])


@pytest.mark.parametrize(
    ("text", "leaked", "verdict", "severity"),
    [
        ("[overlap]\nrepo = 1.0", MAIN, "pass", "warning"),
        ("[overlap]\nrepo = 0.5", MAIN, "fail", "error"),
        ("[overlap]\nrepo = 1.0", TEST, "fail", "error"),
        ('[severity]\n"dedup.overlap" = "note"', TEST, "pass", "note"),
        ('[overlap]\nrepo = 1.0\n[severity]\n"dedup.overlap" = "error"', MAIN, "fail", "error"),
    ],
)
def test_the_policy_judges_each_task(pack, tmp_path, text, leaked, verdict, severity):
    (policy := tmp_path / "policy.toml").write_text(text)
    outcome = dedup(pack, corpus_of(tmp_path, pack.task("task-001").read(leaked)), policy=policy)
    assert (outcome.verdict, verdicts(outcome)["task-001"]) == (verdict, verdict)
    assert {match.severity for match in outcome.report.matches} == {severity}
    assert {finding.severity for finding in outcome.report.findings if finding.code == "dedup.overlap"} == {severity}
    assert outcome.report.policy.text == text
