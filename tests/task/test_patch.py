import base64
import contextlib
import hashlib
import os
import random
import shutil
import subprocess
import zlib

import pytest

from bundlekit._task.patch_apply import Blob, Tree, apply_to_tree
from bundlekit._task.patch_parser import EXECUTABLE, FILE, LINK, PatchError, PatchTooCostly, parse_patch

FILES = {"f": b"one\ntwo\nthree\n", "src/g": b"g\n", "link": b"src"}
EDIT = b"diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\n"


def applied(patch, files=FILES, **options):
    tree = Tree({path: LINK if path == "link" else FILE for path in files}, files.get)
    return apply_to_tree(parse_patch(patch), tree, **options)


def creating(path, mode=b"100644"):
    header = b"diff --git a/%s b/%s\nnew file mode %s\n--- /dev/null\n+++ b/%s\n" % (path, path, mode, path)
    return header + b"@@ -0,0 +1 @@\n+x\n\\ No newline at end of file\n"


def binary(kind, payload, result, size=None):
    ids = [hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest() for data in (FILES["f"], result)]
    deflated = zlib.compress(payload)
    pieces = [deflated[start : start + 26] for start in range(0, len(deflated), 26)]
    lines = b"".join(b"%c%s\n" % (64 + len(piece), base64.b85encode(piece, pad=True)) for piece in pieces)
    header = f"diff --git a/f b/f\nindex {ids[0]}..{ids[1]} 100644\nGIT binary patch\n{kind} {size or len(payload)}\n"
    return header.encode() + lines + b"\n"


DELTA = binary("delta", b"\x0e\x04\x90\x03\x01!", b"one!")


def test_parsed_lines_and_contents():
    (file,) = parse_patch(EDIT)
    (hunk,) = file.hunks
    assert (file.old_path, file.new_path, hunk.removed, hunk.added) == ("f", "f", [b"two\n"], [b"2\n"])
    assert applied(EDIT).contents() == {"f": b"one\n2\nthree\n"}


@pytest.mark.parametrize(
    ("patch", "changes"),
    [
        (b"\n", {}),
        (EDIT + EDIT.replace(b"-two\n+2", b"-2\n+II"), {"f": Blob(FILE, b"one\nII\nthree\n")}),
        (EDIT + EDIT.replace(b"-two\n+2", b"-2\n+two"), {}),
        (b"diff --git a/f b/f\nold mode 100644\nnew mode 100755\n", {"f": Blob(EXECUTABLE, FILES["f"])}),
        (b'diff --git "a/\\303\\251" "b/\\303\\251"\nnew file mode 100644\n', {"é": Blob(FILE, b"")}),
        (b"--- f.orig\n+++ f\n@@ -3 +3,2 @@\n three\n+4\n", {"f": Blob(FILE, FILES["f"] + b"4\n")}),
        (creating(b"l", b"120000"), {"l": Blob(LINK, b"x")}),
        (b"--- a/f    24-01-31\n+++ b/f    24-01-31\n@@ -3 +2,0 @@\n-three\n", {"f": Blob(FILE, b"one\ntwo\n")}),
        (b"diff --git a/f b/h\nrename old f\nrename new h\n", {"f": None, "h": Blob(FILE, FILES["f"])}),
        (
            b"diff --git a/f b/h 2024-01-31 12:00:00\ncopy from f\ncopy to h 2024-01-31 12:00:00\n",
            {"h 2024-01-31 12:00:00": Blob(FILE, FILES["f"])},
        ),
        (DELTA, {"f": Blob(FILE, b"one!")}),
        (binary("literal", b"\0\1", b"\0\1"), {"f": Blob(FILE, b"\0\1")}),
        (
            b"diff --git a/f b/src/g\nrename from f\nrename to src/g\n"
            b"diff --git a/src/g b/f\nrename from src/g\nrename to f\n",
            {"f": Blob(FILE, b"g\n"), "src/g": Blob(FILE, FILES["f"])},
        ),
    ],
)
def test_changes(patch, changes):
    assert applied(patch).changes == changes


@pytest.mark.parametrize(
    ("patch", "said"),
    [
        (b"Fix the bug.\n", "no unified diff"),
        (b"\xef\xbb\xbf" + EDIT, "BOM"),
        (EDIT.decode().encode("utf-16"), "UTF-16"),
        (EDIT.replace(b"\n", b"\r\n"), "converted to CRLF"),
        (DELTA.replace(b"\n", b"\r\n"), "converted to CRLF"),
        (EDIT.replace(b"\n", b"\r"), "CR alone"),
        (EDIT.replace(b"\n", b" \n"), "spaces after the name"),
        (EDIT[:-1], "no newline"),
        (EDIT[:-7], "shorter"),
        (EDIT.replace(b"--- a/f", b"--- a/x\n--- a/f"), "contradict"),
        (EDIT.replace(b"--- a/f", b"--- a/f 2024-01-31 12:00:00"), "two names"),
        (b"--- /dev/null\n+++ h\n@@ -0,0 +1 @@\n+x\n" + EDIT, "real folders"),
        (EDIT.replace(b"a/f", b"f").replace(b"b/f", b"f"), "--no-prefix"),
        (EDIT.replace(b"/f", b"/repo/f"), "another folder"),
        (EDIT.replace(b"two", b"too"), "Hunk 1"),
        (b"--- a/f\n+++ b/f\n@@ -2 +2 @@\n-two\n+2\n", "-U0"),
        (b"diff --git a/f b/f\ndeleted file mode 100644\n", "holds more"),
        (creating(b"f"), "already there"),
        (creating(b"src"), "is a folder"),
        (creating(b"f/x"), "is a file"),
        (binary("literal", b"a", b"b"), "does not give"),
        (binary("literal", b"a" * 999, b"a", size=1), "damaged"),
        (binary("delta", b"\x0e\x04\x91\x0d\x04", b"one!"), "damaged"),
        (creating(b"l", b"120000") + creating(b"l/x"), "unsafe"),
        (creating(b"l/x") + creating(b"l", b"120000"), "unsafe"),
        (b"diff --git a/x b/y\ncopy from ../x\ncopy to y\n", "unsafe"),
    ],
)
def test_refusal_names_its_cause(patch, said):
    with pytest.raises(PatchError, match=said):
        applied(patch)


@pytest.mark.parametrize(
    "path",
    ["../x", "a/../../x", "/x", ".git/config", "a/.GIT/x", ".git. /x", "git~1/x", "C:x", "a\\b", "link/x", "LINK/x"],
)
def test_unsafe_path_is_refused(path):
    with pytest.raises(PatchError, match="unsafe"):
        applied(f"diff --git a/f b/y\nrename from f\nrename to {path}\n".encode())


@pytest.mark.parametrize(
    "patch",
    [
        binary("literal", b"a", b"a", size=10**15),
        binary("delta", b"\x0e\xff\xff\xff\xff\x7f", b""),
        b"--- a/long\n+++ b/long\n@@ -2,101 +2,100 @@\n" + b" a\n" * 99 + b"-b\n a\n",
        b"".join(b"diff --git a/long b/%d\ncopy from long\ncopy to %d\n" % (n, n) for n in range(200)),
    ],
    ids=["literal", "delta", "search", "copies"],
)
def test_small_patch_cannot_ask_for_much(patch):
    with pytest.raises(PatchTooCostly):
        applied(patch, FILES | {"long": b"a\n" * 5000}, limit=100_000)


def test_damaged_patch_raises_nothing_else():
    rng, whole = random.Random(0), DELTA + creating(b"a b") + b'--- "a/src/g"\n+++ b/src/g\n@@ -1 +1 @@\n-g\n+h\n'
    assert len(applied(whole).changes) == 3
    for _ in range(3000):
        start = rng.randrange(len(whole))
        filler = rng.choice([b"", b"\n", b'"', b"\\", b" ", b"/", b"9", rng.randbytes(1)])
        with contextlib.suppress(PatchError):
            applied(whole[:start] + filler + whole[start + rng.choice([0, 1, 9, 999]) :])


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("in_repository", [True, False])
@pytest.mark.parametrize(
    "attributes",
    [
        "*.bat text eol=crlf",
        "* text=auto",
        "* text=auto eol=crlf",
        "bin/* eol=crlf",
        "bin eol=crlf",
        "* text\n*.bat binary",
    ],
)
def test_line_endings_are_converted_as_git_converts_them(tmp_path, attributes, in_repository):
    env = {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": str(tmp_path.parent), "GIT_CONFIG_NOSYSTEM": "1"}
    if in_repository:
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, env=env, check=True)
    (tmp_path / "bin").mkdir()
    for content in (b"a\r\nb\r\nz\r\n", b"a\nb\nz\n", b"a\r\nb\nz\r"):
        for end in (b"\n", b"\r\n"):
            patch = b"--- a/bin/x.bat\n+++ b/bin/x.bat\n@@ -1,2 +1,2 @@\n" + end.join([b"-a", b"+c", b" b", b""])
            files = {".gitattributes": attributes.encode() + b"\n", "bin/x.bat": content}
            for name, data in files.items():
                (tmp_path / name).write_bytes(data)
            git = subprocess.run(["git", "apply"], input=patch, cwd=tmp_path, env=env, capture_output=True, check=False)
            tree = Tree(dict.fromkeys(files, 0o100644), files.get)
            try:
                ours = apply_to_tree(parse_patch(patch), tree, in_repository=in_repository).contents()["bin/x.bat"]
            except PatchError:
                ours = None
            assert ours == (None if git.returncode else (tmp_path / "bin/x.bat").read_bytes()), (content, end)
