"""Delivering a part later, under the same id."""

import shutil

import pytest

import bundlekit
from tests.support import Bundle, Outcome, tar_bytes, tree_of
from tests.support.packs import Pack, small_task

GRADERS = ["env/solution", "env/tests"]


@pytest.fixture
def sold(tmp_path, key):
    return small_task(tmp_path / "task-1", key).sealed(withhold=GRADERS)


def halves(bundle, suffix=".tar.zst"):
    public = bundle.packed(suffix)
    return public, public.path.with_name(f"{bundle.path.name}.withheld{suffix}")


def part_folder(bundle, folder):
    """One part by itself, as a vendor might send it."""
    part = Bundle(bundle._fresh(bundle.path.name), bundle.key)
    shutil.copytree(bundle / folder, part / folder)
    for listing in (bundle / "PROVENANCE.withheld").iterdir():
        if f" {folder}/" in listing.read_text():
            part.write(f"PROVENANCE.withheld/{listing.name}", listing.read_bytes())
    return part


def unpacked(archive, dest, **options):
    outcome = archive.unpack(dest, **options)
    return outcome.verdict, {path.relative_to(dest).as_posix() for path in dest.rglob("*") if path.is_file()}


@pytest.mark.parametrize("suffix", [".tar.zst", ".zip"])
def test_it_is_incomplete_alone_and_passes_with_its_part_under_one_id(sold, suffix):
    public, part = halves(sold, suffix)
    alone, whole = public.verify(), public.verify(with_parts=part)
    assert (alone.verdict, alone.paths("tree.withheld"), whole.verdict) == ("incomplete", set(GRADERS), "pass")
    assert alone.report.bundle == whole.report.bundle == sold.verify().report.bundle


@pytest.mark.parametrize("is_pack", [False, True])
def test_hash_takes_the_parts_as_if_they_were_in_the_folder(sold, tmp_path, is_pack):
    vendor = Pack.example(tmp_path / "pack-1", sold.key, 2).sealed(withhold=GRADERS) if is_pack else sold
    public, part = halves(vendor)
    public.unpack(dest := tmp_path / "dest", jobs=1)
    whole, alone = bundlekit.hash(vendor, jobs=1), bundlekit.hash(dest, jobs=1)
    given = bundlekit.hash(dest, with_parts=part, jobs=1)
    assert (given.verdict, given.content_root, given.tree_hash) == ("pass", whole.content_root, whole.tree_hash)
    assert (alone.content_root, alone.tree_hash != whole.tree_hash) == (whole.content_root, True)
    part.write_bytes(part.read_bytes()[:-9])
    cut = bundlekit.hash(dest, with_parts=part, jobs=1)
    assert (cut.verdict, cut.content_root) == ("fail", None)


def test_parts_come_one_at_a_time_in_any_form(sold, carrier):
    public, (solution, tests) = sold.packed(), (part_folder(sold, each).carried(carrier) for each in GRADERS)
    assert public.verify(with_parts=tests).paths("tree.withheld") == {"env/solution"}
    assert public.verify(with_parts=[tests, solution]).verdict == "pass"


@pytest.mark.parametrize(
    ("bend", "code"),
    [
        (lambda part: part.write("env/tests/test.sh", "exit 0\n"), "tree.file-modified"),
        (lambda part: part.write("env/tests/more.sh", "exit 0\n"), "tree.file-unexpected"),
        (lambda part: part.write("env/more.sh", "exit 0\n"), "tree.file-unexpected"),
        (lambda part: part.remove("env/tests/test.sh"), "tree.file-missing"),
        (lambda part: part.remove("PROVENANCE.withheld"), "tree.file-unexpected"),
    ],
)
def test_a_changed_part_fails(sold, bend, code):
    part = bend(part_folder(sold, "env/tests"))
    for given in (part, sold.archive(tar_bytes(part.items()))):
        assert code in sold.packed().verify(with_parts=given).errors


def test_a_part_of_another_version_fails(sold):
    public = sold.packed()
    _, later = halves(sold.write("env/tests/more.sh", "true\n"))
    assert public.verify(with_parts=later).paths("tree.file-modified") == {"env/tests"}


def test_both_archives_extracted_into_one_folder_pass(sold, tmp_path):
    for archive in halves(sold, ".zip"):
        shutil.unpack_archive(archive, tmp_path / "both", "zip")
    assert Bundle(tmp_path / "both/task-1", sold.key).verify().verdict == "pass"


@pytest.mark.parametrize("is_pack", [False, True])
def test_a_second_signer_needs_no_parts(sold, tmp_path, other_key, is_pack):
    vendor = Pack.example(tmp_path / "pack-1", sold.key, 2).sealed(withhold=GRADERS) if is_pack else sold
    public, part = halves(vendor)
    public.unpack(tmp_path / "copy")
    copy = Bundle(tmp_path / "copy", other_key)
    assert copy.sign(withhold=GRADERS).verdict == "incomplete"
    outcome = copy.verify(with_parts=part, trust=[other_key.public, sold.key.public])
    assert (outcome.verdict, len(outcome.report.signers)) == ("pass", 2)
    assert outcome.report.bundle == public.verify().report.bundle


def test_a_part_that_is_not_at_hand_cannot_be_swallowed_by_another(sold, tmp_path):
    sold.packed().unpack(tmp_path / "copy")
    with pytest.raises(bundlekit.BundlekitError, match="not at hand"):
        Bundle(tmp_path / "copy", sold.key).sign(withhold="env", lint=False)


@pytest.mark.parametrize(
    "typed", ["./env/tests/", "env\\tests", "env//tests", "env/Tests", "t/env/tests", "{}/env/tests"]
)
def test_a_folder_may_be_typed_in_any_usual_way(tmp_path, key, monkeypatch, typed):
    monkeypatch.chdir(tmp_path)
    task = small_task(tmp_path / "t", key)
    assert task.sign(withhold=typed.format(task.path)).report.bundle.withheld == ("env/tests",)


@pytest.mark.parametrize("typed", ["env/test", "env/task.toml", "../t", ".", "", "PROVENANCE.withheld"])
def test_what_is_no_folder_of_the_bundle_is_refused_and_nothing_is_written(tmp_path, key, typed):
    task = small_task(tmp_path / "t", key)
    before = tree_of(task.path)
    assert task.sign(withhold=typed).verdict == "fail"
    assert tree_of(task.path) == before


def test_a_misspelt_folder_in_the_manifest_of_a_pack_publishes_nothing(tmp_path, key):
    pack = Pack.example(tmp_path / "pack-1", key, 1, withheld=["env/test"])
    with pytest.raises(bundlekit.BundlekitError, match="env/test"):
        pack.pack(tmp_path / "out.zip")


def test_unpack_writes_what_is_at_hand_and_the_agent_sees_no_part(sold, tmp_path):
    public, part = halves(sold)
    verdict, alone = unpacked(public, tmp_path / "alone")
    assert verdict == "incomplete"
    assert not [path for path in alone if path.startswith((*GRADERS, "PROVENANCE.withheld"))]
    assert tree_of(public.unpacked(with_parts=part).path) == tree_of(sold.path)
    view = {"env/instruction.md", "env/environment/Dockerfile", "env/environment/repo/main.py"}
    assert unpacked(public, tmp_path / "agent", view="agent") == ("pass", view)
    assert unpacked(public, tmp_path / "agent-too", view="agent", with_parts=part) == ("pass", view)


def test_a_pack_passes_with_its_parts_and_fails_the_task_whose_part_changed(tmp_path, key):
    pack = Pack.example(tmp_path / "pack-1", key, 2).sealed(withhold=GRADERS)
    public, part = halves(pack)
    assert (public.verify().verdict, public.verify(with_parts=part).verdict) == ("incomplete", "pass")
    pack.task("task-002").write("env/tests/test.sh", "exit 0\n")
    outcome = Outcome(bundlekit.verify(public, trust=key.public, with_parts=halves(pack)[1]))
    assert [task.verdict for task in outcome.report.tasks] == ["pass", "fail"]


def test_a_pack_is_unpacked_with_parts_that_come_as_an_iterator(tmp_path, key):
    public, part = halves(Pack.example(tmp_path / "pack", key, count=1).sealed(withhold=GRADERS))
    verdict, files = unpacked(public, tmp_path / "dest", with_parts=iter([part]), jobs=1)
    assert (verdict, "tasks/task-001/env/tests/test.sh" in files) == ("pass", True)


@pytest.mark.parametrize(("copied", "refused"), [("env/solution/canonical.patch", True), ("env/instruction.md", False)])
def test_signing_refuses_a_packs_own_file_that_a_task_withholds(tmp_path, key, copied, refused):
    pack = Pack.example(tmp_path / "pack-1", key, 2)
    pack.write("docs/sample.txt", (pack.task("task-002") / copied).read_bytes())
    outcome = pack.sign(withhold=GRADERS, lint=False)
    assert (outcome.verdict, "docs/sample.txt" in outcome.paths("leak.withheld")) == (
        "fail" if refused else "pass",
        refused,
    )
