"""Every kind of copy, from the call to the verdict."""

import io
import json
import re
import textwrap
import zipfile
from pathlib import Path

import pytest

import bundlekit
from bundlekit import Document
from bundlekit._report.terminal import render
from tests.dedup.samples import SECRET, code, write
from tests.support.tasks import CART, HIDDEN_TESTS, REPO, SOLVED_CART, diff

LINES = SECRET.splitlines(keepends=True)
CHINESE = "".join(chr(0x4E00 + number * 7919 % 20000) + "，" * (number % 11 == 0) for number in range(400))
COMMENTED = "".join(line + f"# {code(number, 1)}" * (number % 8 == 0) for number, line in enumerate(LINES))
PROSE = " ".join(re.findall(r"\w+", code("prose")))
COPIES = {
    "reformatted": (SECRET, "\ufeff" + SECRET.replace("    ", "\t").replace("\n", "\r\n")),
    "embedded": (SECRET, code(1, 900) + SECRET + code(2, 900)),
    "diff": (SECRET, diff("a.py", "", SECRET)),
    "chat": (SECRET, json.dumps({"content": "".join(f"{n}\t{line}" for n, line in enumerate(LINES))})),
    "edited": (SECRET, "".join(code(n, 1) if n % 10 == 0 else line for n, line in enumerate(LINES))),
    "comments stripped": (COMMENTED, SECRET),
    "re-wrapped": (textwrap.fill(PROSE, 60), code(1) + textwrap.fill(PROSE, 100)),
    "small": (code(3, 4), code(1) + code(3, 4) + code(2)),
    "chinese": (CHINESE, CHINESE[:100] + "改" + CHINESE[101:300] + "变" + CHINESE[301:]),
}


def against(path, *texts, **options):
    return bundlekit.dedup(path, against=(Document(*row) for row in enumerate(texts)), **options)


def failing_roles(report):
    return {match.role for match in report.matches if match.severity == "error"}


@pytest.mark.parametrize(("ours", "theirs"), COPIES.values(), ids=COPIES)
def test_a_copy_is_one_near_match(tmp_path, ours, theirs):
    report = against(write(tmp_path / "a.txt", ours).parent, code(9), theirs)
    assert [(match.kind, match.document.id) for match in report.matches] == [("near", "1")]
    assert report.verdict == "fail"


def test_renamed_code_is_found_unless_declined(tmp_path):
    source = Path(textwrap.__file__).with_name("graphlib.py").read_text()
    source = re.sub(r'(?s)""".*?"""|#[^\n]*', "", source)
    renamed = re.sub(r"\b\w*(node|self|info|result|stack|ready|cessor|seen|group)\w*", r"x\g<0>", source)
    folder = write(tmp_path / "a.py", source).parent
    assert against(folder, renamed, renamed=False).verdict == "pass"
    report = against(folder, renamed, source)
    assert [(match.kind, match.renamed) for match in report.matches] == [("exact", False), ("near", True)]


def test_a_file_inside_an_archive_of_the_bundle(tmp_path):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("src/a.py", SECRET)
    [match] = against(write(tmp_path / "more.zip", packed.getvalue()).parent, SECRET).matches
    assert (match.path, match.kind) == ("more.zip!/src/a.py", "exact")


@pytest.mark.parametrize(("text", "role"), [(SOLVED_CART, "solution"), (HIDDEN_TESTS, "tests")])
def test_a_patch_is_found_by_the_file_that_it_makes(task, text, role):
    assert failing_roles(against(task, text)) & {"repo", "solution", "tests"} == {role}


def test_a_patch_is_not_found_by_the_file_that_it_changes(task):
    original = CART + SECRET
    task.write(f"{REPO}/shop/cart.py", original)
    task.write("env/solution/solution.patch", diff("shop/cart.py", original, SOLVED_CART + SECRET))
    assert failing_roles(against(task, original)) == {"repo"}


def test_a_trajectory_is_found_by_its_own_words_and_not_by_what_it_quotes(task):
    steps = [{"source": "agent", "message": code("thought")}, {"source": "agent", "message": SECRET}]
    task.write(f"{REPO}/a.py", SECRET).write("trajectories/x/trajectory.json", json.dumps({"steps": steps}))
    assert failing_roles(against(task, SECRET)) == {"repo"}
    assert failing_roles(against(task, code("thought"))) == {"trajectory"}


def test_no_number_of_repo_matches_hides_another_role(task):
    files = {f"{REPO}/{number}.py": code(number, 12) for number in range(200)}
    files |= {"env/instruction.md": PROSE, "trajectories/x/notes.md": code("notes")}
    for name, text in files.items():
        task.write(name, text)
    report = against(task, *(text + "end" for text in files.values()), SOLVED_CART, HIDDEN_TESTS)
    leads = {finding.message.partition(" in your corpus")[0] for finding in report.findings}
    assert leads >= {"The solution is", "The tests are", "The instruction is", "A trajectory is"}
    assert any(finding.message.startswith("200 of your 20") for finding in report.findings)
    assert len(render(report).splitlines()) < 110


def test_the_share_of_the_repo_by_files_and_by_bytes(tmp_path):
    for name, text in {"a": SECRET, "b": code(1), "c": code(2, 80), "empty": ""}.items():
        write(tmp_path / name, text)
    share = against(tmp_path, SECRET).overlap.found["repo"]
    assert (share.files, share.of_files, share.bytes, round(share.by_bytes, 2)) == (1, 3, len(SECRET), 0.25)


@pytest.mark.parametrize(("own_files", "verdict"), [(9, "pass"), (2, "incomplete")])
def test_third_party_code_is_listed_apart_up_to_a_fifth(task, own_files, verdict):
    for number in range(own_files):
        task.write(f"{REPO}/{number}.py", code(number))
    report = against(task.write(f"{REPO}/vendor/a.py", SECRET).declare(third_party=["vendor/**"]), SECRET)
    assert (report.verdict, report.matches) == (verdict, [])
    assert [(each.path, each.reason) for each in report.overlap.apart] == [(f"{REPO}/vendor/a.py", "third-party")]
    assert re.search(r"\d% of the repo is exempt as third-party", report.headline)
