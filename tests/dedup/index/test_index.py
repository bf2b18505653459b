import gzip
import hashlib
import io
import random
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

import bundlekit
from bundlekit._corpus import shards
from bundlekit._dedup import index as build
from bundlekit._dedup import index_collect, index_store
from bundlekit._dedup.rules import MIN_BLIND_FINGERPRINTS
from bundlekit._fingerprint.scoring import blind_fingerprint
from tests.dedup.samples import SECRET, code, found, gaps, jsonl, parquet, rows_of, write

OTHER = code("other")


class Lab:
    def __init__(self, root):
        self.corpus, self.repo, self.folder = root / "corpus", root / "repo", root / "index"
        self.corpus.mkdir()
        write(self.repo / "a.py", SECRET)

    def index(self, files=None, **options):
        for name, content in (files or {}).items():
            write(self.corpus / name, content)
        return bundlekit.index(self.corpus, self.folder, **{"jobs": 1, **options})

    def scan(self, **options):
        return bundlekit.dedup(self.repo, against=self.folder, **options)

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def edited(text, every):
    return "".join(code(n, 1) if n % every == 0 else line for n, line in enumerate(text.splitlines(True), 1))


def codes(report):
    return {code for code, _ in gaps(report)}


@pytest.mark.parametrize("small_segments", [False, True])
def test_full_index_gives_the_matches_of_a_direct_scan(lab, monkeypatch, small_segments):
    if small_segments:
        monkeypatch.setattr(shards, "SHARD_SIZE", 30_000)
        for module in (build, index_collect):
            monkeypatch.setattr(module, "MAX_WEIGHT", 4000)
    header, chance = code("header", 20), random.Random(0)
    texts = [header * (n % 3 == 0) + code(n, chance.choice([12, 40, 400])) for n in range(20)]
    # With so many digits they would count as tables of numbers, which only a direct scan compares.
    texts = [text.translate(str.maketrans("0123456789", "ghijklmnop")) for text in texts]
    for number, text in enumerate(texts):
        write(lab.repo / f"f{number}.py", text)
    forms = [str, str.upper, lambda text: edited(text, 5), lambda text: OTHER + text, lambda text: text[:1500]]
    copies = [chance.choice(forms)(chance.choice(texts)) for _ in range(90)]
    files = {f"c{n}.py": copy for n, copy in enumerate(copies[:20])}
    files["a.jsonl"] = jsonl(rows_of(*copies[20:70], code("long", 6000) + SECRET))
    files["b.parquet"] = parquet({"path": [f"p{n}" for n in range(20)], "content": copies[70:]})
    assert lab.index(files, jobs=2 if small_segments else 1)
    direct, indexed = bundlekit.dedup(lab.repo, against=lab.corpus), lab.scan()
    assert {match.kind for match in direct.matches} == {"exact", "near", "partial"}
    assert indexed.matches == direct.matches
    assert indexed.corpus == direct.corpus


@pytest.mark.parametrize(
    ("depth", "rows", "share"), [("exact", [0], 0.005), ("minhash", [0, 1], 0.03), ("full", [0, 1, 2], 0.12)]
)
def test_each_depth_finds_its_copies_within_its_size(lab, depth, rows, share):
    others = [code(n, 100) for n in range(150)]
    report = lab.index(
        {"a.jsonl": jsonl(rows_of(SECRET, edited(SECRET, 20), OTHER * 2 + code(0, 400) + SECRET, *others))}, depth=depth
    )
    assert sorted(row for *_, row in found(lab.scan(depth=depth))) == rows
    assert sum(map(len, lab.files().values())) < share * report.corpus.bytes


@pytest.mark.parametrize("depth", ["exact", "minhash"])
def test_shallow_index_passes_only_at_its_own_depth(lab, depth):
    assert lab.index({"b.py": OTHER}, depth=depth)
    assert lab.scan(depth=depth)
    report = lab.scan()
    assert (report.verdict, codes(report)) == ("incomplete", {"corpus.too-shallow"})
    assert "could not have found" in report.findings[0].message


def test_texts_without_fingerprints_are_never_similar(lab):
    write(lab.repo / "dots.txt", "." * 900)
    lab.index({"a.jsonl": jsonl(rows_of("cat", "dog", "", "-" * 900, OTHER))}, depth="minhash")
    assert found(lab.scan(depth="minhash")) == []


def test_renamed_copy_needs_an_index_built_for_it(lab):
    source = open(index_store.__file__).read()  # noqa: SIM115
    write(lab.repo / "a.py", source)
    renamed = source
    for letter, other in zip("dmpCM", "QZXJK", strict=True):
        renamed = renamed.replace(f" {letter}a", f" {other}a").replace("folder", "place").replace("name", "title")
    lab.index({"b.py": renamed}, renamed=False)
    assert "corpus.too-shallow" in codes(lab.scan())
    assert "corpus.too-shallow" not in codes(lab.scan(renamed=False))
    shutil.rmtree(lab.folder)
    lab.index()
    report = lab.scan()
    assert report.matches == bundlekit.dedup(lab.repo, against=lab.corpus).matches
    assert (report.matches[0].containment, codes(report)) == (1.0, set())


def test_renamed_copy_with_the_fewest_blind_fingerprints_is_found(lab):
    lines = [
        f"total_{'x' * n} = {'wrap(' * (n % 3)}left {'+-*%&|'[n % 6]} right[{n}]{')' * (n % 3)}\n" for n in range(40)
    ]
    texts = ("def combine(left, right):\n" + "".join(lines)[:size] for size in range(100, 1500))
    source = next(text for text in texts if len(blind_fingerprint(text.encode())) == MIN_BLIND_FINGERPRINTS)
    write(lab.repo / "a.py", source)
    lab.index({"b.py": source.replace("left", "one").replace("right", "two").replace("total", "sum")}, renamed=True)
    direct = bundlekit.dedup(lab.repo, against=lab.corpus, renamed=True).matches
    assert direct and lab.scan(renamed=True).matches == direct


def test_identical_folder_and_table_of_hashes_are_found(lab):
    write(lab.repo / "b.py", OTHER)
    table = jsonl([{"sha256": hashlib.sha256(text.encode()).hexdigest()} for text in ("x", SECRET)])
    assert lab.index({"fork/a.py": SECRET, "fork/b.py": OTHER, "hashes.jsonl": table}, depth="exact")
    report = lab.scan(depth="exact")
    assert [folder.source for folder in report.overlap.folders] == ["fork"]
    assert ("a.py", "exact", "hashes.jsonl", 1) in found(report)


def test_member_of_an_archive_is_named(lab):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        (member := tarfile.TarInfo("src/a.py")).size = len(SECRET)
        archive.addfile(member, io.BytesIO(SECRET.encode()))
    lab.index({"a.tar": packed.getvalue()})
    assert found(lab.scan()) == [("a.py", "exact", "a.tar!/src/a.py", None)]


def test_index_holds_no_text_and_no_path_of_the_corpus(lab):
    lab.index({"b.py": SECRET})
    assert not any(b"name_" in content or bytes(lab.corpus) in content for content in lab.files().values())


def test_updates_add_replace_and_otherwise_change_nothing(lab):
    lab.index({"a.jsonl": jsonl(rows_of(OTHER)), "keep.py": code("keep")})
    before = lab.files()
    assert lab.index() and lab.files() == before and lab.scan()
    lab.index({"b.jsonl": jsonl(rows_of(OTHER, SECRET))})
    assert found(lab.scan()) == [("a.py", "exact", "b.jsonl", 1)]
    report = lab.index({"b.jsonl": jsonl(rows_of(SECRET, OTHER))})
    assert (found(lab.scan()), report.corpus.documents) == ([("a.py", "exact", "b.jsonl", 0)], 4)
    assert lab.index({"b.jsonl": jsonl(rows_of(OTHER))}) and lab.scan()
    assert len(lab.files()) == len(before)


def test_same_name_in_another_corpus_replaces_nothing(lab, tmp_path):
    lab.index({"a.jsonl": jsonl(rows_of(SECRET))})
    assert bundlekit.index(write(tmp_path / "b/a.jsonl", jsonl(rows_of(OTHER))), lab.folder).corpus.documents == 2
    assert found(lab.scan()) == [("a.py", "exact", "a.jsonl", 0)]


def test_copied_corpus_is_not_added_twice_nor_lost_when_the_first_changes(lab, tmp_path):
    lab.index({"a.py": SECRET})
    assert bundlekit.index(shutil.copytree(lab.corpus, tmp_path / "copy"), lab.folder).corpus.documents == 1
    lab.index({"a.py": OTHER})
    assert found(lab.scan()) == [("a.py", "exact", "a.py", None)]


def test_unread_shard_is_remembered_until_it_is_repaired(lab):
    whole = gzip.compress(jsonl(rows_of(OTHER, code(1))))
    assert lab.index({"bad.jsonl.gz": whole[:-40], "good.py": OTHER}).verdict == "incomplete"
    before = lab.files()
    assert not lab.index() and lab.files() == before
    lab.index({"new.py": code(2)})
    assert gaps(lab.scan()) == {("corpus.unreadable", "bad.jsonl.gz")}
    assert lab.index({"bad.jsonl.gz": whole}) and lab.scan()


def test_shard_past_a_limit_is_read_again_when_it_is_raised(lab):
    rows = {"a.jsonl": jsonl(rows_of("x " * 3_000_000, SECRET))}
    assert not lab.index(rows, limits=bundlekit.Limits(max_line_size=1000))
    assert lab.index() and found(lab.scan()) == [("a.py", "exact", "a.jsonl", 1)]


def test_folder_that_was_out_of_reach_is_a_gap_until_it_is_read(lab, tmp_path):
    (lab.corpus / "more").symlink_to(tmp_path / "mounted")
    lab.index({"a.py": OTHER})
    assert gaps(lab.scan()) == {("corpus.unreadable", "more")}
    write(tmp_path / "mounted/b.py", code(1))
    assert lab.index() and lab.scan()


def test_table_that_describes_the_shards_is_no_gap(lab):
    assert lab.index({"a.jsonl": jsonl(rows_of(OTHER)), "metadata.jsonl": jsonl([{"rows": 1}] * 2)}) and lab.scan()


def test_shard_that_a_data_set_lists_but_lacks_is_a_gap_until_it_comes(lab):
    state = b'{"_data_files": [{"filename": "a.jsonl"}, {"filename": "b.jsonl"}]}'
    assert not lab.index({"a.jsonl": jsonl(rows_of(OTHER)), "state.json": state}) and not lab.scan()
    assert lab.index({"b.jsonl": jsonl(rows_of(OTHER))}) and lab.scan()


@pytest.mark.parametrize("files", [{}, {"a.png": bytes(2000)}, {"a.jsonl": b""}])
def test_corpus_without_text_never_passes(lab, files):
    assert lab.index(files).verdict == lab.scan().verdict == "incomplete"


@pytest.mark.parametrize("depth", ["exact", "minhash", "full"])
def test_any_damage_is_reported(lab, depth):
    lab.index({"a.jsonl": jsonl(rows_of(OTHER))}, depth=depth)
    files = lab.files()
    for path, content in files.items():
        places = (0, 30, len(content) // 2, len(content) - 1)
        flips = [content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :] for at in places]
        for damaged in (*flips, content[:-1], content + b"\n", b"", None, *(set(files.values()) - {content})):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            report = lab.scan(depth=depth)
            assert (report.verdict, codes(report)) == ("incomplete", {"corpus.unreadable"})
        with pytest.raises(bundlekit.BundlekitError, match="Nothing was changed"):
            lab.index(depth=depth)
        path.write_bytes(content)
    assert lab.scan(depth=depth)


@pytest.mark.parametrize("stage", ["Indexing", "Writing"])
def test_interrupted_update_leaves_the_old_index(lab, stage):
    def interrupt(name, done, _total):
        if name == stage and done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lab.index({"a.py": OTHER}, progress=interrupt)
    assert not lab.folder.exists()
    lab.index()
    before = lab.files()
    with pytest.raises(KeyboardInterrupt):
        lab.index({"a.py": SECRET}, progress=interrupt)
    assert lab.files() == before


def test_updates_at_once_all_take_effect(lab):
    paths = [write(lab.corpus / f"{n}.jsonl", jsonl(rows_of(SECRET))) for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda path: bundlekit.index(path, lab.folder), paths))
    assert [source for _, _, source, _ in found(lab.scan())] == [path.name for path in paths]


def test_other_folder_is_never_overwritten(lab):
    precious = write(lab.folder / "notes.txt", "mine")
    with pytest.raises(bundlekit.UsageError, match="not an index"):
        lab.index({"a.py": OTHER})
    assert lab.files() == {precious: b"mine"}


def test_index_inside_its_corpus_leaves_itself_out(lab):
    lab.folder = lab.corpus / "index"
    lab.index({"a.py": OTHER})
    before = lab.files()
    assert lab.index().corpus.documents == 1 and lab.files() == before


def test_unlike_options_and_unknown_fields_are_named(lab):
    with pytest.raises(bundlekit.UsageError, match="no field named 'txet'"):
        lab.index({"a.jsonl": jsonl(rows_of(OTHER))}, text_field="txet")
    lab.index(depth="minhash")
    with pytest.raises(bundlekit.UsageError, match='depth "minhash", not "full"'):
        lab.index(depth="full")


@pytest.mark.parametrize("chosen", [{"depth": "minhash"}, {"renamed": False, "text_field": "text", "id_field": "id"}])
@pytest.mark.parametrize("shares", [0, 2])
def test_update_keeps_the_settings(lab, tmp_path, chosen, shares):
    lab.index({"a.jsonl": jsonl(rows_of(OTHER))}, **chosen)
    before, spread = index_store.read_manifest(lab.folder), {"work_dir": tmp_path / "work"} if shares else {}
    write(lab.corpus / "b.jsonl", jsonl(rows_of(OTHER + "more")))
    for share in range(shares):
        lab.index(shard=f"{share}/{shares}", **spread)
    assert lab.index(**spread).corpus.documents == 2
    assert index_store.read_manifest(lab.folder).options == before.options
    with pytest.raises(bundlekit.UsageError, match="renamed false, not true"):
        lab.index(renamed=True)


def test_unlike_method_and_newer_format_are_named(lab):
    lab.index({"a.py": OTHER})
    stored, replace = index_store.read_manifest(lab.folder), msgspec.structs.replace
    index_store.commit(lab.folder, replace(stored, method=replace(stored.method, minhash_seed=7)))
    with pytest.raises(bundlekit.UsageError, match="minhash_seed 7, not 1"):
        lab.scan()
    index_store.commit(lab.folder, replace(stored, format="bundlekit-index/3"))
    report = lab.scan()
    assert report.verdict == "incomplete" and "bundlekit-index/3" in report.findings[0].message
