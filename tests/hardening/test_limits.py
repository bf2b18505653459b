"""Each stated limit, at its value and one past it, in a process whose memory and CPU time are capped."""

import gzip
import json
import os
import tarfile
from functools import partial
from hashlib import sha256

import pytest
import zstandard

import bundlekit
from bundlekit import Limits
from tests.dedup.samples import SECRET, code, jsonl, write
from tests.support import Bundle, Forger, Item, Outcome, tar_bytes
from tests.support.children import capped, in_child
from tests.support.packs import small_task
from tests.support.tasks import REPO, TaskBundle

MIB, GIB, TIB = 1 << 20, 1 << 30, 1 << 40
GOLD, ORACLE = "trajectories/gold", "qa-evidence/oracle"
CASES = []


def limit(value, past="limit.exceeded", *, at=None, start=Bundle.example, memory=256 * MIB, is_slow=False):
    """The function makes input of the given measure. `at` is the finding of a stand-in that is too large to be real."""

    def register(attempt, name=None):
        CASES.append(pytest.param(attempt, value, past, at, start, memory, is_slow, id=name or attempt.__name__))

    return register


def padded(bundle, name, size, filler=b" "):
    return bundle.write(name, bundle.read(name).ljust(size, filler))


def sparse(bundle, name, size):
    os.truncate(bundle.write(name, "") / name, size)
    return bundle


def listing_also(bundle, sizes):
    forger = Forger(bundle)
    lines = b"".join(b"f %d %b zz%02d\n" % (size, b"0" * 64, place) for place, size in enumerate(sizes))
    return forger.sign(forger.listing() + lines).verify()


@limit(64 * GIB, at="tree.file-missing")
def listed_file(bundle, size):
    return listing_also(bundle, [size])


@limit(TIB, at="tree.file-missing")
def listed_total(bundle, size):
    own = Forger(bundle).statement()["predicate"]["bytes"]
    return listing_also(bundle, [64 * GIB] * 15 + [size - own - 15 * 64 * GIB])


@limit(64 * GIB, at="tree.file-unexpected")
def file_in_a_folder(bundle, size):
    return sparse(bundle.sealed(), "huge", size).verify()


@limit(64 * GIB, at="archive.truncated")
def file_in_a_tar(bundle, size):
    (header := tarfile.TarInfo("example/huge")).size = size
    return bundle.archive(header.tobuf()).verify()


@limit(5_000_000, at="provenance.malformed")
def lines_of_listing(bundle, count):
    forger = Forger(bundle)
    listing, statement = b"bundlekit-files 1\n" + b"\n" * count, forger.statement()
    statement["subject"][0]["digest"]["sha256"] = sha256(listing).hexdigest()
    return forger.sign(listing, statement).verify()


@limit(GIB, at="provenance.mismatch", memory=3 * GIB, is_slow=True)
def bytes_of_listing(bundle, size):
    return sparse(bundle.sealed(), "PROVENANCE.files", size).verify()


@limit(32 * MIB, is_slow=True)
def manifest(bundle, size):
    return Forger(padded(bundle, "manifest.json", size)).sign().verify()


@limit(32 * MIB, is_slow=True)
def signature_file(bundle, size):
    return padded(bundle.sealed(), "PROVENANCE.sig", size).verify()


@limit(64)
def json_depth(bundle, depth):
    return Forger(bundle.declare(extra=json.loads("[" * (depth - 1) + "]" * (depth - 1)))).sign().verify()


@limit(64, "signature.invalid")
def signatures(bundle, count):
    envelope = json.loads(bundle.sealed().read("PROVENANCE.sig"))
    envelope["signatures"] *= count
    return bundle.write("PROVENANCE.sig", json.dumps(envelope)).verify()


@limit(200, "layout.invalid")
def length_of_id(bundle, length):
    return bundle.declare(id="a" * length).sign()


@limit(1024)
def path_bytes(bundle, size):
    return bundle.write(("d" * 199 + "/") * 5 + "f" * (size - 1000), "a").sign()


@limit(64)
def path_depth(bundle, depth):
    return bundle.write("d/" * (depth - 1) + "f", "a").sign()


@limit(1024, "archive.unsafe-path")
def link_target(bundle, size):
    return bundle.link("far", ("d" * 199 + "/") * 5 + "f" * (size - 1000)).sign()


@limit(64, "archive.unsafe-path")
def nested_links(bundle, count):
    for number in range(count):
        bundle.link(f"link-{number}", f"link-{number + 1}")
    return bundle.sign()


@limit(27, memory=GIB)
def zstd_window_log(bundle, log):
    packer = zstandard.ZstdCompressor(compression_params=zstandard.ZstdCompressionParameters(window_log=log))
    stream = packer.compressobj()
    return bundle.archive(stream.compress(tar_bytes(bundle.sealed().items())) + stream.flush()).verify()


@limit(16, "archive.corrupt")
def global_headers(bundle, count):
    header = tarfile.TarInfo.create_pax_global_header({"comment": "a"})
    return bundle.archive(header * count + tar_bytes(bundle.sealed().items())).verify()


@limit(MIB, "archive.corrupt")
def pax_header(bundle, size):
    comment = "a" * (size - len(f"{size} comment=\n"))
    return bundle.archive(tar_bytes(bundle.sealed().items(), pax_headers={"comment": comment})).verify()


@limit(64 * MIB, "archive.trailing-data", is_slow=True)
def zeros_after_a_tar(bundle, size):
    archive = bundle.archive(data := tar_bytes(bundle.sealed().items()))
    os.truncate(archive.path, len(data) + size)
    return archive.verify()


@limit(MIB, "layout.invalid", start=small_task)
def reward_file(task, size):
    return padded(task, f"{ORACLE}/reward.txt", size).lint()


@limit(1000, "evidence.count-mismatch", start=small_task)
def layers_in_a_log(task, count):
    layers = {f"layer{number}": {"tests": 1, "weight": 1} for number in range(count)}
    task.declare(reward={"kind": "binary", "layers": layers}, gates={"oracle": "oracle"}).remove("qa-evidence/nop")
    lines = "".join(f"Test Results: 1 passed, 0 failed ({name})\n" for name in layers)
    return task.write(f"{ORACLE}/verifier-run.log", lines + "REWARD: 1.0000\n").lint()


@limit(64, "layout.invalid", start=small_task)
def junit_depth(task, depth):
    cases = "".join(f'<testcase name="{name}"/>' for name in "abc")
    return task.write(f"{ORACLE}/junit.xml", "<testsuite>" * (depth - 1) + cases + "</testsuite>" * (depth - 1)).lint()


@limit(6, "leak.unscanned", start=small_task)
def nested_archives(task, depth):
    content = b"plain words"
    for _ in range(depth):
        content = tar_bytes([Item("inner", content)])
    return task.write(f"{REPO}/nested", content).lint()


def _document(name, filler, task, size):
    return padded(task, name, size, filler).lint()


for _name in ("env/task.toml", "env/instruction.md", "env/environment/Dockerfile", "env/solution/canonical.patch"):
    limit(32 * MIB, start=small_task, memory=GIB, is_slow=True)(partial(_document, _name, b" "), _name)


def _longest_line(name, task, size):
    first, separator, rest = task.read(name).partition(b"\n")
    return task.write(name, first.ljust(size) + separator + rest).lint(limits=Limits(max_line_size=50_000))


for _name in ("trajectory.json", "traces.jsonl", "recording.cast"):
    limit(50_000, start=TaskBundle.example)(partial(_longest_line, f"{GOLD}/{_name}"), _name)


def scanned(bundle, name, content, **options):
    repo, corpus = write(bundle / "repo/a.py", SECRET).parent, write(bundle / name, content)
    return Outcome(bundlekit.dedup(repo, against=corpus, jobs=1, **options))


@limit(5000, "corpus.unreadable")
def line_of_jsonl(bundle, size):
    line = jsonl([{"text": code(1)}]).rstrip().ljust(size)
    return scanned(bundle, "a.jsonl", line + b"\n", limits=Limits(max_line_size=5000))


@limit(256 * MIB, "corpus.unreadable", memory=2 * GIB, is_slow=True)
def default_line_of_jsonl(bundle, size):
    line = jsonl([{"text": code(1)}]).rstrip()
    spaces = zstandard.compress(b" " * MIB) * 255 + zstandard.compress(b" " * (size - 255 * MIB - len(line)) + b"\n")
    return scanned(bundle, "a.jsonl.zst", zstandard.compress(line) + spaces)


@limit(8, "corpus.unreadable")
def layers_of_a_corpus(bundle, layers):
    content = code(1).encode()
    for _ in range(layers):
        content = gzip.compress(content)
    return scanned(bundle, "a.txt" + ".gz" * layers, content)


@pytest.mark.parametrize(("attempt", "value", "past", "at", "start", "memory", "is_slow"), CASES)
def test_limit_allows_its_value_and_no_more(request, tmp_path, key, attempt, value, past, at, start, memory, is_slow):
    if is_slow:
        request.getfixturevalue("exhaustive_only")

    def both():
        return [attempt(start(tmp_path / str(size) / "example", key), size) for size in (value, value + 1)]

    allowed, refused = in_child(both, capped(memory, 60 if is_slow else 10))
    assert allowed.errors == {at} - {None} and past not in allowed.warnings, allowed.report.findings
    assert at or allowed.verdict == "pass", allowed.report.findings
    assert past in refused.errors | refused.warnings, refused.report.findings


@pytest.mark.parametrize(
    ("name", "size"), [("huge", 64 * GIB), ("PROVENANCE.files", GIB), ("PROVENANCE.json", 32 * MIB)]
)
def test_what_is_past_a_limit_is_refused_unread(bundle, tmp_path, name, size):
    def errors():
        return [each.errors for each in (bundle.sign(), bundle.pack(tmp_path / "a.zip"), bundle.lint())]

    sparse(bundle, name, size + 1)
    assert in_child(errors, capped(64 * MIB, 5)) == [{"limit.exceeded"}] * 3


@pytest.mark.parametrize(("option", "size"), [("policy", MIB), ("trust", 32 * MIB)])
def test_buyers_own_files_have_limits_too(bundle, key, tmp_path, option, size):
    def verdict(extra):
        start = key.public.read_bytes() if option == "trust" else b'format = "bundlekit.policy/1"\n'
        return bundle.verify(**{option: write(tmp_path / "terms", start.ljust(size + extra, b"#"))}).verdict

    def both():
        assert verdict(0) == "pass"
        with pytest.raises(bundlekit.UsageError, match="terms"):
            verdict(1)

    bundle.sealed()
    in_child(both, capped())


@pytest.mark.parametrize("freed", [0, 400 * MIB])
def test_the_cap_is_real_whatever_ran_before(freed):
    # The last block stays, so the heap cannot give the others back to the system.
    blocks = [bytes(50_000) for _ in range(freed // 50_000)]
    del blocks[:-1]
    assert in_child(lambda: len(bytes(200 * MIB)), capped()) == 200 * MIB
    with pytest.raises(AssertionError, match="MemoryError"):
        in_child(lambda: len(bytes(300 * MIB)), capped())
