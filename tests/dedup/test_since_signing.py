"""A signed archive must be what its listing says. A signed folder may be edited, and is then another bundle."""

import io
import json
import tarfile

import pytest
import zstandard

import bundlekit
from tests.dedup.samples import SECRET, code, jsonl, rows_of, write
from tests.support.archives import Item, items_of, tar_bytes
from tests.support.bundles import Outcome
from tests.support.packs import Pack, small_task

COPY = "env/solution/copy.py"
EDITS = {
    "tree.file-modified": lambda bundle: bundle.write(COPY, ""),
    "tree.file-missing": lambda bundle: bundle.remove(COPY),
    "tree.file-unexpected": lambda bundle: bundle.write("env/solution/new.py", code("new")),
}


@pytest.fixture
def dedup(tmp_path):
    corpus = write(tmp_path / "corpus.jsonl", jsonl(rows_of(code("other"))))
    return lambda path, **options: Outcome(bundlekit.dedup(path, against=corpus, **options))


@pytest.fixture(params=["files", "task", "pack"])
def made(request, bundle, key, tmp_path):
    """What is delivered, not yet signed, and the folder in it that holds the copy."""
    if request.param == "pack":
        whole = Pack.example(tmp_path / "pack-1", key, count=2)
        return whole, whole.task("task-002").write(COPY, SECRET)
    whole = (bundle if request.param == "files" else small_task(tmp_path / "task-1", key)).write(COPY, SECRET)
    return whole, whole


def has_no_fingerprints(path, tmp_path, **options):
    report = bundlekit.fingerprint(path, tmp_path / "prints", **options)
    return report.verdict == "fail" and not (tmp_path / "prints").exists()


def repacked(archive, change):
    """The archive with each member as `change` gives it back."""
    folder = archive._fresh("extracted")
    with tarfile.open(fileobj=io.BytesIO(zstandard.ZstdDecompressor().stream_reader(archive.read()).read())) as tar:
        tar.extractall(folder, filter="data")
    return archive.archive(tar_bytes(filter(None, map(change, items_of(folder)))))


def blanked(item):
    return Item(item.name) if item.name.endswith(COPY) else item


@pytest.mark.parametrize("fault", EDITS)
@pytest.mark.parametrize("form", ["tar", "zip"])
def test_an_archive_that_is_not_its_listing_fails_as_in_verify(dedup, made, tmp_path, form, fault):
    whole, inner = made
    sound = dedup(whole.sealed().carried(form))
    assert sound.verdict == "pass" and not any(each.startswith("tree.") for each in sound.warnings)
    EDITS[fault](inner)
    outcome = dedup(archive := whole.carried(form))
    assert (outcome.verdict, outcome.errors) == ("fail", {fault})
    assert outcome.paths(fault) == archive.verify().paths(fault)
    assert [task.verdict for task in outcome.report.tasks or ()] in ([], ["pass", "fail"])
    assert has_no_fingerprints(archive, tmp_path)


@pytest.mark.parametrize("fault", EDITS)
@pytest.mark.parametrize("withhold", [[], ["env/solution"]])
def test_an_edited_folder_is_said_to_be_so_and_attested_as_it_is(dedup, made, key, tmp_path, fault, withhold):
    whole, inner = made
    inner.write("env/solution/kept.txt", "kept")
    signed, attesting = whole.sealed(withhold=withhold).carried("tar"), {"attest": tmp_path / "a", "key": key.private}
    dedup(whole, **attesting)
    assert "provenance.mismatch" not in signed.verify(attestation=tmp_path / "a").errors
    EDITS[fault](inner)
    outcome = dedup(whole, **attesting)
    assert fault in outcome.warnings and not outcome.errors and "edited since it was signed" in outcome.report.headline
    assert "provenance.mismatch" in signed.verify(attestation=tmp_path / "a").errors


def test_a_listing_made_to_fit_is_not_the_signed_one(dedup, made, tmp_path):
    whole, inner = made
    whole.sealed()
    signed = {name: inner.read(name) for name in ("PROVENANCE.json", "PROVENANCE.sig")}
    inner.write(COPY, "").sealed()
    for name, content in signed.items():
        inner.write(name, content)
    assert "provenance.mismatch" in dedup(whole.carried("tar")).errors
    assert has_no_fingerprints(whole.carried("tar"), tmp_path)
    inner.remove("PROVENANCE.files")
    assert "provenance.missing" in dedup(whole.carried("tar")).errors


@pytest.mark.parametrize(
    ("fault", "edit"),
    [
        ("tree.file-modified", lambda pack: pack.task("task-002").write(COPY, "").sealed()),
        ("tree.file-modified", lambda pack: pack.remove("tasks/task-002").add("task-002", seed="another")),
        ("tree.file-unexpected", lambda pack: pack.add("task-003").sealed()),
        ("tree.file-modified", lambda pack: pack.write("README.md", "")),
        ("pack.task-missing", lambda pack: pack.remove("tasks/task-002")),
    ],
)
def test_a_pack_holds_the_tasks_and_files_that_it_lists(dedup, key, tmp_path, fault, edit):
    pack = Pack.example(tmp_path / "pack-1", key, count=2).write("README.md", "Two tasks.\n")
    signed = pack.sealed().carried("tar")
    edit(pack)
    assert dedup(pack.carried("tar")).errors == {fault}
    assert has_no_fingerprints(pack.carried("tar"), tmp_path)
    outcome = dedup(pack, attest=tmp_path / "a", key=key.private)
    assert outcome.verdict == "pass" and fault in outcome.warnings
    assert "provenance.mismatch" in signed.verify(attestation=tmp_path / "a").errors


def test_a_volume_is_held_to_the_listing(dedup, key, tmp_path):
    pack = Pack.example(tmp_path / "pack-1", key, count=2)
    pack.task("task-002").write(COPY, SECRET)
    first, second = pack.volumes(1)
    assert dedup([first, second]).verdict == "pass"
    assert dedup([first, repacked(second, blanked)]).errors == {"tree.file-modified"}
    assert has_no_fingerprints([first, repacked(second, blanked)], tmp_path)
    emptied = repacked(second, lambda item: None if "/tasks" in item.name else item)
    assert dedup(emptied).errors == dedup([first, emptied]).errors == {"pack.task-missing"}


def test_a_withheld_part_is_held_to_the_listing(dedup, made, tmp_path):
    public = made[0].sealed(withhold=["env/solution"]).packed()
    [path] = public.path.parent.glob("*.withheld.tar.zst")
    part = public.archive(path.read_bytes())
    assert dedup(public, with_parts=part).verdict == "pass"
    for given in (public, public.unpacked(with_parts=part).carried("tar")):
        bad = {"with_parts": repacked(part, blanked)} if given is public else {}
        given = given if bad else given.archive(given.read().replace(SECRET.encode(), b" " * len(SECRET)))
        outcome = dedup(given, **bad)
        assert [each.code for each in outcome.report.findings if each.severity == "error"] == ["tree.file-modified"]
        assert has_no_fingerprints(given, tmp_path, **bad)
    if made[0] is made[1]:
        assert not dedup(part).errors and dedup(repacked(part, blanked)).errors == {"tree.file-modified"}
    public.unpack(tmp_path / "public")
    assert dedup(tmp_path / "public", with_parts=repacked(part, blanked)).errors == {"tree.file-modified"}


def test_another_tools_provenance_file_is_no_envelope(dedup, bundle):
    bundle.write(COPY, SECRET).write("PROVENANCE.json", json.dumps({"built": "by hand"}))
    assert dedup(bundle.carried("tar")).verdict == "pass"
