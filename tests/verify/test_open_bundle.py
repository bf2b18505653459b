import gc
import json
import multiprocessing
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import bundlekit
from bundlekit import BundlekitError, UsageError, VerificationError, open_bundle
from tests.support.packs import Pack
from tests.support.tasks import INSTRUCTION, TaskBundle


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture(scope="module")
def archive(tmp_path_factory, key):
    return TaskBundle.example(tmp_path_factory.mktemp("task") / "task-001", key).sealed().packed()


@pytest.fixture
def pack(tmp_path, key):
    return Pack.example(tmp_path / "pack-1", key, count=3)


def refusal(path, **options):
    with pytest.raises(VerificationError) as caught:
        open_bundle(path, **options)
    return caught.value


def codes(report):
    return {finding.code for finding in report.findings}


def policy(folder, text):
    (path := folder / "policy.toml").write_text(text)
    return path


def test_a_task_gives_its_manifest_files_and_traces(archive, key):
    with open_bundle(archive, trust=key.public) as bundle:
        assert (bundle.manifest["id"], bundle.tasks) == ("task-001", [])
        assert bundle.report.bundle == bundlekit.verify(archive, trust=key.public).bundle
        assert bundle.read("env/instruction.md") == bundle.read(Path("./env//instruction.md")) == INSTRUCTION.encode()
        assert bundle.files("env/solution/") == ["env/solution/canonical.patch", "env/solution/solve.sh"]
        assert bundle.traces().num_rows == bundle.manifest["claims"]["trace_rows"] == 9
        assert bundle.traces(min_reward=0.9)["reward"].to_pylist() == [1.0] * 5
        assert bundle.traces(min_reward=2).schema == bundle.traces().schema
        with pytest.raises(UsageError, match="must be a number"):
            bundle.traces(min_reward=float("nan"))


def test_missing_traces_never_pass_for_an_empty_result(task, key):
    task.remove("trajectories/gold/traces.jsonl").remove("trajectories/gold/traces.parquet").declare(claims={})
    with open_bundle(task.sealed(), trust=key.public) as bundle:
        assert bundle.traces().num_rows == 6
        warned = {each.path for each in bundle.report.findings if each.code == "layout.missing"}
        assert "trajectories/gold/traces.parquet" in warned
        with pytest.raises(UsageError, match="trajectories/gold: there is no traces file"):
            bundle.traces(min_reward=2)
    for path in task.path.rglob("traces.*"):
        path.unlink()
    with open_bundle(task.sealed(), trust=key.public) as bundle, pytest.raises(UsageError, match="gold and 1 more"):
        bundle.traces()


def test_every_file_is_read_as_it_was_signed(bundle, key, carrier):
    bundle.write("blank", b"").write("twin.md", bundle.read("README.md")).write("large", bytes(range(256)) * 9000)
    with open_bundle(bundle.sealed().carried(carrier), trust=key.public) as opened:
        on_disk = {path.relative_to(bundle.path).as_posix() for path in bundle.path.rglob("*") if path.is_file()}
        assert set(opened.files()) == {path for path in on_disk if not path.startswith("PROVENANCE")} - {"run"}
        assert all(opened.read(path) == bundle.read(path) for path in opened.files())
        assert (opened.files("empty"), opened.traces().num_rows) == ([], 0)


def test_a_later_change_does_not_get_through(bundle, key):
    signed = bundle.sealed().read("README.md")
    with open_bundle(bundle, trust=key.public) as opened:
        bundle.write("README.md", "changed").write("new.txt", "new")
        assert opened.read("README.md") == signed
        assert "new.txt" not in opened.files()


@pytest.mark.parametrize("old", [b"A small bundle", b"README.md"], ids=["content", "index"])
def test_a_change_to_the_private_copy_is_refused(bundle, key, temporary, old):
    with open_bundle(bundle.sealed(), trust=key.public) as opened:
        [copy] = temporary.glob("*/*")
        assert copy.parent.stat().st_mode & 0o777 == 0o700
        copy.write_bytes(copy.read_bytes().replace(old, old.swapcase()))
        with pytest.raises(BundlekitError, match="was changed or removed"):
            pickle.loads(pickle.dumps(opened)).read("README.md")


def test_anything_but_a_pass_raises_with_the_report(bundle, key, other_key, temporary):
    bundle.sealed()
    assert refusal(bundle).report.verdict == "incomplete"
    assert "in `trust`" in str(refusal(bundle))
    assert "signature.untrusted" in codes(refusal(bundle, trust=other_key.public).report)
    error = refusal(bundle.write("README.md", "changed"), trust=key.public)
    assert "tree.file-modified at README.md" in str(error)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.report) == (VerificationError, str(error), error.report)
    assert not list(temporary.iterdir())


def test_a_signed_lie_raises(task, key):
    task.write("qa-evidence/nop/reward.txt", "0.0100\n").sign(lint=False)
    assert "evidence.reward-mismatch" in codes(refusal(task, trust=key.public).report)


def test_policy_revocation_strictness_and_attestations_apply(archive, key, other_key, bundle, tmp_path):
    for text, code in {
        '[accept]\nlicenses = ["Apache-2.0"]': "policy.violated",
        f"revoked = [{json.dumps(str(key.public))}]": "signature.revoked",
    }.items():
        assert code in codes(refusal(archive, trust=key.public, policy=policy(tmp_path, text)).report)
    assert refusal(archive, trust=key.public, strict=True).report.verdict == "fail"
    bundlekit.verify(bundle.sealed(), trust=key.public, attest=tmp_path / "other.att", key=key.private)
    assert refusal(archive, trust=key.public, attestation=tmp_path / "other.att").report.verdict == "fail"


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("nowhere.txt", "no such file"),
        ("../example/README.md", "no such file"),
        ("/README.md", "no such file"),
        ("", "a folder"),
        ("bin", "a folder"),
        ("empty", "a folder"),
        ("run", "leads to bin/run.sh"),
        ("tools/run.sh", "leads to bin/run.sh"),
        ("PROVENANCE.json", "envelope"),
    ],
)
def test_a_path_that_is_no_file_says_why(bundle, key, path, said):
    with open_bundle(bundle.link("tools", "bin").sealed(), trust=key.public) as opened:
        with pytest.raises(UsageError, match=said):
            opened.read(path)
        with pytest.raises(UsageError, match="no such folder"):
            opened.files("nowhere")


def test_a_withheld_part_is_given_or_accepted(task, key, tmp_path):
    public = task.sealed(withhold=["trajectories"]).packed().path
    assert "with_parts" in str(refusal(public, trust=key.public))
    [part] = public.parent.glob("*.withheld.tar.zst")
    with open_bundle(public, trust=key.public, with_parts=part) as bundle:
        assert bundle.read("trajectories/gold/reward.txt") == b"1.0000\n"
        assert bundle.traces().num_rows == 9
    accepting = policy(tmp_path, '[accept]\nwithheld = ["trajectories"]')
    with open_bundle(public, trust=key.public, policy=accepting) as bundle:
        assert not [path for path in bundle.files() if path.startswith("trajectories")]
        for use in (bundle.traces, lambda: bundle.files("trajectories"), lambda: bundle.read("trajectories/gold/x")):
            with pytest.raises(UsageError, match="trajectories is withheld"):
                use()


def test_closing_or_dropping_it_removes_the_copy(archive, key, temporary):
    with open_bundle(archive, trust=key.public) as bundle:
        assert list(temporary.iterdir())
    for use in (bundle.files, bundle.traces, lambda: bundle.read("manifest.json")):
        with pytest.raises(UsageError, match="is closed"):
            use()
    bundle.close()
    assert bundle.report and bundle.manifest["id"] == "task-001"
    open_bundle(archive, trust=key.public)
    gc.collect()
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(("carrier", "jobs"), [("folder", 1), ("tar", 2), ("zip", 2)])
def test_a_pack_has_its_tasks_under_their_ids(pack, key, carrier, jobs):
    TaskBundle.example(pack / "tasks/traced", key)
    with open_bundle(pack.sealed().carried(carrier), trust=key.public, jobs=jobs) as bundle:
        assert (bundle.manifest["id"], bundle.tasks) == ("pack-1", ["task-001", "task-002", "task-003", "traced"])
        assert len(bundle.files()) == len(bundle.files("tasks")) + 1 > 40
        assert all(bundle.read(path) == pack.read(path) for path in bundle.files())
        assert bundle.files("tasks/task-002/env/tests") == ["tasks/task-002/env/tests/test.sh"]
        assert bundle.traces(min_reward=0.9)["task"].to_pylist() == ["traced"] * 5
        for path, said in {"tasks/task-009/a": "no such", "tasks": "a folder", "tasks/traced": "a folder"}.items():
            with pytest.raises(UsageError, match=said):
                bundle.read(path)


def test_one_task_opens_though_another_fails(pack, key):
    pack.sealed().write("tasks/task-001/env/instruction.md", "changed")
    assert [task.verdict for task in refusal(pack, trust=key.public).report.tasks] == ["fail", "pass", "pass"]
    assert refusal(pack, trust=key.public, task="task-001").report.verdict == "fail"
    with open_bundle(pack, trust=key.public, task="task-002") as bundle:
        assert (bundle.manifest["id"], bundle.tasks) == ("task-002", [])
        assert bundle.read("env/instruction.md") == pack.read("tasks/task-002/env/instruction.md")
    for path in (pack, pack.task("task-002")):
        with pytest.raises(UsageError, match="no task 'other'"):
            open_bundle(path, trust=key.public, task="other")


def test_volumes_open_together(pack, key, archive):
    volumes = pack.volumes(1)
    assert len(volumes) == 3
    assert "pack.volume-missing" in codes(refusal(volumes[:2], trust=key.public).report)
    with open_bundle(volumes, trust=key.public) as bundle:
        assert all(bundle.read(path) == pack.read(path) for path in bundle.files("tasks/task-003"))
    with open_bundle(volumes[0], trust=key.public, task="task-001") as bundle:
        assert bundle.manifest["id"] == "task-001"
    for paths in ([*volumes, archive], [archive, archive], []):
        with pytest.raises(UsageError):
            open_bundle(paths, trust=key.public)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_threads_and_worker_processes_share_it(pack, key):
    with open_bundle(pack.sealed(), trust=key.public) as bundle:
        paths = bundle.files() * 5
        expected = [pack.read(path) for path in paths]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(bundle.read, paths) == expected
        (child := multiprocessing.get_context("fork").Process(target=bundle.close)).start()
        child.join()
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(bundle.read, paths)) == expected


def test_a_pack_with_withheld_parts(pack, key, tmp_path):
    public, grader = pack.sealed(withhold=["env/tests"]).packed().path, "tasks/task-002/env/tests/test.sh"
    assert refusal(public, trust=key.public).report.verdict == "incomplete"
    with open_bundle(public, trust=key.public, with_parts=public.parent.glob("*.withheld.tar.zst")) as bundle:
        assert bundle.read(grader) == pack.read(grader)
    accepting = policy(tmp_path, '[accept]\nwithheld = ["env/tests"]')
    with (
        open_bundle(public, trust=key.public, policy=accepting) as bundle,
        pytest.raises(UsageError, match="tasks/task-002/env/tests is withheld"),
    ):
        bundle.read(grader)
