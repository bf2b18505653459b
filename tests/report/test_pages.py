"""What a page says, and what it must never say. How it behaves in a browser is in tests/interop/test_pages.py."""

import hashlib
import json
import os
import random
import shutil
import zipfile

import pytest

import bundlekit
from bundlekit._dedup import passages
from tests.support.packs import Pack
from tests.support.pages import MARKUP, TOKEN, Parsed, program
from tests.support.tasks import HIDDEN_TESTS, REPO, SOLVED_CART


@pytest.fixture
def out(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def repo(tmp_path):
    (folder := tmp_path / "repo" / "src").mkdir(parents=True)
    (folder / "a.py").write_text(program("a"))
    (folder / "b.py").write_text(program("b"))
    return folder.parent


def edited(text):
    return "# a new first line\n" + text.replace("(", "( other, ", 3)


def shard(path, *texts):
    rows = [{"id": f"doc-{row}", "text": text} for row, text in enumerate(texts)]
    if path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=2)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_a_pass_keeps_the_three_kinds_apart(task, out):
    report = task.declare(title="Vouchers", rights={"uses": ["training"]}).sealed().verify(html=out).report
    page = Parsed(out)
    assert report.written == [str(out)] and page["verdict"].startswith("Pass") and "Vouchers" in page.text
    assert all(gate.name in page["derived"] for gate in report.derived.gates)
    assert "0.3 to 0.8" in page["derived"] and "inside the band" in page["derived"]
    assert all(claim in page["attested"] for claim in ("Example Vendor", "MIT", "training", "Signed by"))
    assert "Example Vendor" not in page["derived"]
    assert "replay" in page["not-checked"] and "replay" not in page["derived"]
    assert "notice" not in page.ids and "script" not in page.tags


def test_a_failure_and_an_incomplete_never_read_as_a_pass(task, out):
    task.sealed().verify(trust=None, html=out)
    page = Parsed(out)
    assert page.title.startswith("INCOMPLETE") and "not a pass" in page["verdict"]
    assert "No trusted signature" in page["attested"] and "Signed by" not in page.text
    finding = task.write("README.md", "changed").verify(html=out).report.findings[0]
    page = Parsed(out)
    assert page.title.startswith("FAIL") and page["verdict"].startswith("Fail")
    assert finding.code in page["findings"] and finding.hint.replace("`", "") in page["findings"]


def test_lint_says_that_no_signature_was_checked(task, out):
    task.declare(calibration={"runs": ["pass-at-3"], "band": [0.95, 1]}).lint(html=out)
    assert "Outside the band" in Parsed(out)["derived"] and "signature" in Parsed(out)["not-checked"]


def test_an_archive_that_cannot_be_read_gets_a_page(bundle, out):
    broken = bundle.archive(bundle.packed().read()[:90])
    for run in (broken.verify, broken.lint):
        run(html=out)
        assert Parsed(out).title.startswith("FAIL") and "archive.truncated" in Parsed(out)["findings"]


def test_names_and_claims_stay_text(bundle, out):
    bundle.declare(title=MARKUP, producer=f"\x1b[2J\u202e{MARKUP}", review_policy=TOKEN).sealed().verify(html=out)
    page = Parsed(out)
    assert f"\\x1b[2J\\u202e{MARKUP}" in page["attested"] and not page.tags & {"img", "script"}
    assert TOKEN not in page.source
    bundle.write("<img src=x>\u202e", "1").write(os.fsdecode(b"caf\xe9"), "2").verify(html=out)
    page = Parsed(out)
    assert "<img src=x>\\u202e" in page["findings"] and "img" not in page.tags and "\u202e" not in page.source


def test_many_findings_are_one_group_with_one_hint(bundle, out):
    bundle.sealed()
    for number in range(300):
        bundle.write(f"extra/{number}.txt", "x")
    bundle.verify(html=out)
    findings = Parsed(out)["findings"]
    assert "extra/299.txt" in findings and findings.count("What to do") == 1


def test_several_deliveries_a_policy_and_an_attestation(task, key, tmp_path, out):
    pack = Pack.example(tmp_path / "pack-1", key, count=2).sealed()
    pack.write("tasks/task-002/env/instruction.md", "changed")
    (policy := tmp_path / "policy.toml").write_text('format = "bundlekit.policy/1"\n# <b>our rules</b>\n')
    task.sealed().verify(attest=tmp_path / "receipt", key=key.private)
    bundlekit.verify([task, pack], trust=key.public, policy=policy, attestation=tmp_path / "receipt", html=out)
    page = Parsed(out)
    assert page.title.startswith("FAIL: 2 deliveries") and "pass task-001" in page["deliveries"]
    assert "fail pack-1" in page["deliveries"] and "pack-1/task-002" in page["tasks"]
    assert "<b>our rules</b>" in page["terms"] and "says that they ran verify" in page["attested"]


def test_a_pack_lists_failures_first_with_no_script(key, tmp_path, out):
    pack = Pack.example(tmp_path / "pack-1", key, count=3)
    pack.task("task-003").write("qa-evidence/oracle/reward.txt", "0.5\n")
    pack.lint(html=out)
    tasks = Parsed(out)["tasks"]
    assert tasks.index("task-003") < tasks.index("task-001") and "evidence.reward-mismatch" in tasks
    assert "Example" in Parsed(out)["attested"]


@pytest.mark.parametrize("name", ["corpus.jsonl", "corpus.parquet", "folder", "corpus.zip"])
def test_passages_stand_side_by_side(repo, tmp_path, out, name):
    corpus, copy = tmp_path / name, edited(program("a"))
    if name == "folder":
        corpus.mkdir()
        (corpus / "copy.py").write_text(copy)
    elif name == "corpus.zip":
        with zipfile.ZipFile(corpus, "w") as archive:
            archive.writestr("other.py", program("x"))
            archive.writestr("copy.py", copy)
    else:
        shard(corpus, *(program(seed) for seed in "uvw"), copy, program("x"))
    bundlekit.dedup(repo, against=corpus, html=out)
    page = Parsed(out)
    assert "quotes source" in page["notice"] and "src/ 1 of 2 files" in page["overlap"]
    assert len(page.rows) > 10
    for own_line, own, other_line, other in page.rows:
        assert program("a").split("\n")[int(own_line) - 1] == own and int(other_line) == int(own_line) + 1
        assert other == own if "other" not in copy.split("\n")[int(other_line) - 1] else "…" in other


def test_a_renamed_copy_and_one_on_a_single_line_are_quoted(repo, tmp_path, out):
    corpus = shard(tmp_path / "corpus.jsonl", "filler " * 5000 + program("a").replace("\n", " "))
    bundlekit.dedup(repo, against=corpus, html=out)
    assert any(row[1] and row[1] in "".join(each[3] for each in Parsed(out).rows) for row in Parsed(out).rows)
    assert Parsed(out).text.count("filler") < 200
    report = bundlekit.dedup(repo, against=shard(corpus, program("a", "zz")), renamed=True, html=out)
    assert report.matches[0].renamed and any("… = …(…, …)" in row[3] for row in Parsed(out).rows)


def test_a_text_that_is_not_at_hand_is_said_to_be_so(repo, tmp_path, out, monkeypatch):
    corpus = shard(tmp_path / "corpus.jsonl", edited(program("a")))
    bundlekit.index(corpus, output=tmp_path / "index")
    bundlekit.fingerprint(repo, output=tmp_path / "prints")
    (hashes := tmp_path / "SHA256SUMS").write_text(f"{hashlib.sha256(program('a').encode()).hexdigest()}  a.py\n")
    bundlekit.dedup(repo, against=hashes, depth="exact", html=out)
    assert "holds only hashes" in Parsed(out).text
    monkeypatch.setattr(passages, "MOST_READ", 0)
    for subject, against, reason in (
        (repo, tmp_path / "index", "an index holds only"),
        (repo, iter([bundlekit.Document("d", program("a"))]), "an iterable"),
        (tmp_path / "prints", corpus, "a fingerprint file holds none"),
        (repo, corpus, "beyond what is read again"),
    ):
        assert bundlekit.dedup(subject, against=against, html=out).verdict == "fail"
        assert reason in Parsed(out).text and all(len(row) == 2 for row in Parsed(out).rows)


def test_a_packs_overlap_is_placed_in_its_task(key, tmp_path, out):
    pack = Pack.example(tmp_path / "pack-1", key, count=2)
    corpus = shard(tmp_path / "corpus.jsonl", edited(pack.task("task-002").read(f"{REPO}/main.py").decode()))
    bundlekit.dedup(pack, against=corpus, html=out)
    page = Parsed(out)
    assert "task-002 fail" in page["tasks"] and "task-001 pass" in page["tasks"]
    assert f"tasks/task-002/{REPO}/main.py" in page["overlap"] and len(page.rows[0]) == 4


def test_a_clean_scan_quotes_nothing(repo, tmp_path, out):
    assert bundlekit.dedup(repo, against=shard(tmp_path / "corpus.jsonl", program("x")), html=out)
    assert "notice" not in Parsed(out).ids and not Parsed(out).rows


def test_no_secret_is_quoted(repo, key, tmp_path, out):
    private = key.private.read_text()
    lines = program("a").split("\n")[:9]
    (repo / "src/a.py").write_text("\n".join([*lines[:5], f"token = '{TOKEN}'", *lines[5:], private]))
    headless = (repo / "src/a.py").read_text().replace("PRIVATE KEY", "")
    bundlekit.dedup(repo, against=shard(tmp_path / "corpus.jsonl", headless), html=out)
    page = Parsed(out)
    assert "[secret " in page.text and TOKEN not in page.text
    assert not [line for line in private.split("\n")[1:-2] if len(line) > 20 and line in page.text]


def test_nothing_of_a_withheld_part_is_shown(task, tmp_path, out):
    answer = "amount_before_discount - voucher_value(voucher, amount_before_discount)"
    lines = program("a").split("\n")[:12]
    task.write(f"{REPO}/shop/long.py", "\n".join(lines)).sealed(withhold=["env/tests", "env/solution"])
    later = "\n".join(line + f"\n{answer}" * (number % 4 == 3) for number, line in enumerate(lines))
    corpus = shard(tmp_path / "corpus.jsonl", HIDDEN_TESTS, SOLVED_CART, later)
    report = bundlekit.dedup(task, against=corpus, html=out)
    page, hidden = Parsed(out), {match.path for match in report.matches if match.path.startswith(("env/t", "env/s"))}
    assert len(hidden) > 1 and not [path for path in hidden if path in page.source]
    assert "This part is withheld" in page.text and "…" in [row[3] for row in page.rows]
    assert "voucher_value" not in page.text and "tenth_off" not in page.text
    (outer := tmp_path / "outer").mkdir()
    shutil.copytree(task, outer / "inner")
    (outer / "notes.txt").write_text(program("notes"))
    bundlekit.dedup(outer, against=corpus, html=out)
    assert "in a bundle with withheld parts" in Parsed(out).text and not Parsed(out).rows


@pytest.mark.parametrize("trusted", [True, False])
def test_a_failure_names_no_file_of_a_withheld_part(task, other_key, out, trusted):
    task.sealed(withhold=["env/tests"]).write("env/tests/test_vouchers.py", "changed")
    assert task.verify(html=out, **{} if trusted else {"trust": other_key.public}).verdict == "fail"
    assert "test_vouchers" not in Parsed(out).source


@pytest.mark.parametrize(
    "target", ["example/r.html", "vendor.pub", "absent/r.html", "", "new/", ".", "a.tar.zst", "link.html", "pipe"]
)
def test_a_bad_target_is_refused_before_the_work(bundle, tmp_path, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vendor.pub").write_bytes(bundle.key.public.read_bytes())
    (tmp_path / "a.tar.zst").write_bytes(random.Random(0).randbytes(50))
    os.symlink("example/README.md", "link.html")
    os.mkfifo("pipe")
    before, stages = sorted(tmp_path.rglob("*")), []
    with pytest.raises(bundlekit.UsageError):
        bundlekit.verify(bundle, trust="vendor.pub", html=target, progress=lambda *stage: stages.append(stage))
    assert not stages and sorted(tmp_path.rglob("*")) == before


def test_the_same_check_gives_the_same_page(task, out, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    task.lint(html=out)
    first = out.read_bytes()
    task.lint(html=out)
    assert out.read_bytes() == first and b"1970-01-02" in first
