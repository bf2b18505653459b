"""Patches that git and diff really made, applied here and by `git apply`."""

import os
import random
import shutil

import pytest

from bundlekit._task.patch_apply import Blob, Tree, apply_to_tree
from bundlekit._task.patch_parser import EXECUTABLE, FILE, LINK, PatchError, parse_patch
from tests.interop.support import commit_all, run, shell

NAMES = ["a.py", "src/b.py", "src/deep/c", "with space.txt", "x b/x b", "café 任务.md", 'say "hi"', "d/e f/g", "-dash"]


def read_tree(folder):
    blobs = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink():
            blobs[name] = Blob(LINK, os.fsencode(os.readlink(path)))
        elif path.is_file() and not name.startswith(".git/"):
            blobs[name] = Blob(EXECUTABLE if path.stat().st_mode & 0o100 else FILE, path.read_bytes())
    return blobs


def write_tree(folder, blobs):
    folder.mkdir(exist_ok=True)
    for child in folder.iterdir():
        if child.name != ".git":
            shutil.rmtree(child) if child.is_dir() and not child.is_symlink() else child.unlink()
    for name, (mode, data) in blobs.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if mode == LINK:
            path.symlink_to(os.fsdecode(data))
        else:
            path.write_bytes(data)
            path.chmod(mode & 0o777)
    return folder


def applied_here(patch, blobs, reverse=False):
    tree = Tree({name: blob.mode for name, blob in blobs.items()}, lambda name: blobs[name].data)
    files = parse_patch(patch)
    changes = apply_to_tree([file.reversed() for file in files[::-1]] if reverse else files, tree).changes
    return {name: blob for name, blob in (blobs | changes).items() if blob}


def random_lines(rng, count, ending=b"\n"):
    words = [b"", b"}", b"-- x", b"++ y", b"@@ -1 +1 @@", b"\xff\x0c", b"\\ z", b"a\rb"]
    return [(rng.choice(words) if rng.random() < 0.5 else b"%d" % rng.randrange(40)) + ending for _ in range(count)]


def random_blob(rng):
    kind = rng.random()
    if kind < 0.1:
        return Blob(LINK, rng.choice([b"nowhere", b"else where"]))
    if kind < 0.25:
        return Blob(FILE, b"\0" + rng.randbytes(rng.choice([5, 3000])))
    text = b"".join(random_lines(rng, rng.choice([0, 1, 5, 60]), rng.choice([b"\n", b"\n", b"\r\n"])))
    return Blob(rng.choice([FILE, FILE, EXECUTABLE]), text[:-1] if rng.random() < 0.2 else text)


def edited(rng, blob):
    if blob.mode == LINK:
        return Blob(LINK, blob.data + b"2")
    lines = blob.data.splitlines(True)
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(lines))
        lines[start : start + rng.randrange(3)] = random_lines(rng, rng.randrange(3))
    return Blob(blob.mode, b"".join(lines))


def next_version(rng, old):
    new = {}
    for name, blob in old.items():
        action = rng.choice(["keep", "edit", "edit", "edit", "delete", "rename", "copy", "chmod", "replace", "folder"])
        if action in ("keep", "copy"):
            new[name] = blob
        if action in ("rename", "copy"):
            new[f"{name} {rng.randrange(10**6)}"] = rng.choice([blob, edited(rng, blob)])
        elif action == "edit":
            new[name] = edited(rng, blob)
        elif action == "chmod":
            new[name] = Blob({FILE: EXECUTABLE, EXECUTABLE: FILE, LINK: FILE}[blob.mode], blob.data)
        elif action in ("replace", "folder"):
            new[name if action == "replace" else f"{name}/inner"] = random_blob(rng)
    return new | {f"new-{rng.randrange(10**6)}": random_blob(rng)}


def random_tree(rng):
    return {folder + name: random_blob(rng) for folder in ("", "p/", "q r/") for name in NAMES}


def git_diff(folder, old, new, *options):
    commit_all(write_tree(folder / "repo", old))
    commit_all(write_tree(folder / "repo", new))
    run("git", "diff", "--binary", *options, "--output=../made.patch", "HEAD~", "HEAD", cwd=folder / "repo")
    return (folder / "made.patch").read_bytes()


@pytest.mark.parametrize("seed", range(int(os.environ.get("PATCH_SEEDS", 8))))
def test_git_diff_gives_the_new_tree(tmp_path, seed):
    rng = random.Random(seed)
    old = random_tree(rng)
    new = next_version(rng, old)
    options = [["--no-renames"], ["-M"], ["-C", "-C"], ["-B", "-M", "-U1"]][seed % 4]
    patch = git_diff(tmp_path, old, new, *options)
    try:
        assert applied_here(patch, old) == new
    except PatchError:
        # With -B, git may write a rename onto a file that is there, which it then refuses too.
        refusal = run("git", "apply", "../made.patch", cwd=write_tree(tmp_path / "repo", old), check=False)
        assert "-B" in options and "already exists" in refusal.stderr
    if seed % 4 < 2:
        assert applied_here(patch, new, reverse=True) == old


@pytest.mark.parametrize("seed", range(int(os.environ.get("PATCH_SEEDS", 3))))
def test_hunks_land_on_a_changed_file_just_where_git_puts_them(tmp_path, seed):
    rng = random.Random(seed)
    old = {"f": Blob(FILE, b"".join(rng.choices([b"a\n", b"b\n", b"\n"], k=40)))}
    new = {
        "f": Blob(FILE, edited(rng, old["f"]).data.replace(b"a\nb\na\n", b"a\nc\na\n", 2) + b"z\n" * (seed % 5 == 4))
    }
    patch = git_diff(tmp_path, old, new, f"-U{[1, 3, 2, 1, 0][seed % 5]}")
    for _ in range(20):
        drifted = {"f": edited(rng, old["f"])}
        write_tree(tmp_path / "repo", drifted)
        if run("git", "apply", "../made.patch", cwd=tmp_path / "repo", check=False).returncode:
            with pytest.raises(PatchError):
                applied_here(patch, drifted)
        else:
            assert applied_here(patch, drifted) == read_tree(tmp_path / "repo")


def test_series_of_mails(tmp_path):
    rng = random.Random(1)
    versions = [random_tree(rng)]
    for _ in range(3):
        versions.append(next_version(rng, versions[-1]))
    for version in versions:
        commit_all(write_tree(tmp_path / "repo", version))
    shell("git format-patch -3 --stdout > ../mails", "git", cwd=tmp_path / "repo")
    assert applied_here((tmp_path / "mails").read_bytes(), versions[0]) == versions[-1]


@pytest.mark.parametrize("zone", ["UTC", "EST5", "IST-5:30"])
def test_plain_diff_of_two_folders(tmp_path, zone):
    old = {name: Blob(FILE, b"one\ntwo\n") for name in NAMES}
    new = {name: Blob(FILE, b"one\r\n2") for name in [*NAMES[2:], "added"]}
    write_tree(tmp_path / "old", old)
    write_tree(tmp_path / "new", new)
    shell("diff -ruN old new > made.patch || true", "diff", cwd=tmp_path, TZ=zone)
    assert applied_here((tmp_path / "made.patch").read_bytes(), old) == new
