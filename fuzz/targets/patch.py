"""A patch is refused, or does just what its lines say and can be undone.

An input is a patch, a file, and another state of that file.
"""

import base64
import difflib
import hashlib
import io
import zlib
from collections import Counter
from collections.abc import Iterator

from bundlekit._integrity.listing import folders_of, path_fault
from bundlekit._task.patch_apply import Applied, Blob, Tree, apply_to_tree
from bundlekit._task.patch_parser import EXECUTABLE, FILE, LINK, FilePatch, PatchError, parse_patch
from fuzz.inputs import EXAMPLE, joined, parts, small_files

WORDS = [
    *(b"diff --git a/f b/f\n", b"--- a/f\n", b"+++ b/f\n", b"/dev/null", b"@@ -1 +1 @@\n", b"@@ -0,0 +1 @@\n"),
    *(b"\\ No newline at end of file\n", b"new file mode 120000\n", b"deleted file mode 100644\n", b"160000", b"../"),
    *(
        b"copy from ",
        b"copy to ",
        b"rename from ",
        b"rename to ",
        b"link/",
        b"LINK",
        b".git/",
        b"dir",
        b'"a/\\303\\251"',
    ),
]
_LIMIT = 1 << 17
_OLD = b"".join(b"%d\n" % number for number in range(1, 15))
_NEW = _OLD.replace(b"2\n3", b"two\n3").replace(b"14\n", b"end")
_CHANGES = (
    b"diff --git a/f b/g\nsimilarity index 90%\nrename from f\nrename to g\n",
    b"diff --git a/f b/dir/h\ncopy from f\ncopy to dir/h\n--- a/f\n+++ b/dir/h\n@@ -4,2 +4,3 @@\n 4\n+x\n 5\n",
    b"diff --git a/f b/f\nold mode 100644\nnew mode 100755\n",
    b"diff --git a/dir/run b/dir/run\ndeleted file mode 100755\n--- a/dir/run\n+++ /dev/null\n@@ -1 +0,0 @@\n-run\n",
    b'diff --git "a/\\303\\251" "b/\\303\\251"\nnew file mode 120000\n@@ -0,0 +1 @@\n+f\n\\ No newline\n',
    b"--- a/n\t1970-01-01 00:00:00.000000000 +0000\n+++ b/n\t2020-01-01 00:00:00 +0000\n@@ -0,0 +1 @@\n+n\n",
    b"Binary files a/f and b/f differ\n",
)


def seeds() -> Iterator[bytes]:
    series = b"".join(b"From " + b"0" * 40 + b" Mon\n" + change for change in _CHANGES[1:4])
    for patch in (_diff(_OLD, _NEW), series, *_CHANGES):
        yield joined(patch, _OLD, _NEW)
    yield joined(b"delta", _OLD, bytes([len(_OLD), 7, 0x91, 2, 4, 3]) + b"new")
    yield from small_files(EXAMPLE / "qa-evidence", "*.patch")


def check(data: bytes) -> str:
    patch, old, new = parts(data, 3)
    if patch == b"delta":
        # No mutation gets through base 85 and deflate, so the third part is wrapped in them here.
        patch = _binary_patch(old, new, old[2:6] + b"new")
    else:
        _check_rebuilt(old, new)
    try:
        files = parse_patch(patch)
    except PatchError:
        return "does not parse"
    before = _tree(old)
    try:
        applied = apply_to_tree(files, before, _LIMIT)
    except PatchError:
        return "does not apply"
    _check_safe(applied, before)
    if len(files) == 1 and not applied.unchecked:
        _check_effect(files[0], before, before.after(applied.changes))
    return "applies"


def _tree(content: bytes) -> Tree:
    contents = {"f": content, "dir/run": b"run\n", "link": b"dir"}
    return Tree({"f": FILE, "dir/run": EXECUTABLE, "link": LINK}, contents.get)


def _check_rebuilt(old: bytes, new: bytes) -> None:
    """difflib's patch from one to the other leads there, and back."""
    if old != new and old.count(b"\n") + new.count(b"\n") < 100:
        (file,) = parse_patch(_diff(old, new))
        assert apply_to_tree([file], _tree(old)).changes == {"f": Blob(FILE, new)}
        assert apply_to_tree([file.reversed()], _tree(new)).changes == {"f": Blob(FILE, old)}


def _check_safe(applied: Applied, before: Tree) -> None:
    assert not any(path_fault(path) or ".git" in path.lower().split("/") for path in applied.changes)
    paths = before.after(applied.changes).modes
    assert folders_of(paths).isdisjoint(paths)


def _check_effect(file: FilePatch, before: Tree, after: Tree) -> None:
    old, new = _content(before, file.old_path), _content(after, file.new_path)
    if file.is_binary:
        assert file.new_path is None or len(file.new_id) == 64 or _blob_id(new) == file.new_id.encode()
        return
    added = b"".join(line for hunk in file.hunks for line in hunk.added)
    removed = b"".join(line for hunk in file.hunks for line in hunk.removed)
    assert Counter(old + added) == Counter(new + removed)
    # Undoing finds the same place only if there is no other, and if no line without an end has joined the next.
    lines = [line for hunk in file.hunks for line in (*hunk.old, *hunk.new)]
    if len(file.hunks) == 1 and file.old_path == file.new_path and all(line.endswith(b"\n") for line in lines):
        text = b"".join(file.hunks[0].new)
        if new.find(text) == new.rfind(text):
            try:
                undone = apply_to_tree([file.reversed()], after)
            except PatchError:
                return  # Its line numbers tie it to the file's start in one direction only.
            assert _content(after.after(undone.changes), file.old_path) == old


def _content(tree: Tree, path: str | None) -> bytes:
    blob = tree.get(path or "")
    return blob.data or b"" if blob else b""


def _diff(old: bytes, new: bytes) -> bytes:
    lines = difflib.diff_bytes(difflib.unified_diff, list(io.BytesIO(old)), list(io.BytesIO(new)), b"a/f", b"b/f")
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def _binary_patch(old: bytes, delta: bytes, new: bytes) -> bytes:
    deflated = zlib.compress(delta)
    pieces = [deflated[start : start + 26] for start in range(0, len(deflated), 26)]
    body = b"".join(b"%c%s\n" % (ord("A") + len(piece) - 1, base64.b85encode(piece, pad=True)) for piece in pieces)
    header = b"diff --git a/f b/f\nindex %s..%s 100644\nGIT binary patch\n" % (_blob_id(old), _blob_id(new))
    return header + b"delta %d\n%s\n" % (len(delta), body)


def _blob_id(content: bytes) -> bytes:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest().encode()
