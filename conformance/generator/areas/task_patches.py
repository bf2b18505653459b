"""Reading patches, and applying them in memory."""

import base64
import hashlib
import struct
import zlib
from collections.abc import Iterator

from conformance.generator import Case
from conformance.generator.auditing import GATE, check, derived, lint, one_gate, only_gold
from conformance.generator.compression import deflate
from conformance.generator.sample_sources import ADDED, BEFORE, diff
from conformance.generator.sample_task import GOLD, PATCH, REPO, Task, bare_task, variant

PROFILES = "envelope content task"
REFUSED, UNCHECKED, UNSHOWN = "patch.does-not-apply", "patch.not-checked", "gate.not-evidenced"
CHANGE = f"{GATE}/change.patch"
LINES = "a\nb\nc\nd\ne\n"
HEAD = "--- a/list.txt\n+++ b/list.txt\n"
HUNK = "@@ -2,3 +2,3 @@\n b\n-c\n+x\n d\n"
RENAME = "diff --git a/list.txt b/moved.txt\nsimilarity index 100%\nrename from list.txt\nrename to moved.txt\n"


def _without_repo() -> Task:
    return bare_task().remove(REPO).write("env/environment/Dockerfile", "FROM python:3.12.8-bookworm\n")


def _solved_by(patch: str, content: str | bytes = LINES) -> Task:
    return bare_task().write(f"{REPO}/list.txt", content).write(PATCH, patch)


def _refused(rule: str, table: dict[str, tuple[str, str]]) -> Iterator[Case]:
    for name, (about, patch) in table.items():
        yield lint(name, rule, about, _solved_by(patch), REFUSED)


def _accepted(name: str, rule: str, about: str, task: Task) -> Case:
    return lint(name, rule, about, task, without=UNCHECKED, report=check("patches", "pass"))


def line_ending_cases() -> Iterator[Case]:
    def converted() -> Task:
        task = _solved_by(HEAD + HUNK, LINES.replace("\n", "\r\n"))
        return task.write(f"{REPO}/.gitattributes", "*.txt text eol=crlf\n")

    yield lint("eol-without-git", "PATCH-14", "Outside a repository, attributes do not count.", converted(), REFUSED)
    task, dockerfile = converted(), "env/environment/Dockerfile"
    task.write(dockerfile, task.text(dockerfile) + "RUN git init\n")
    yield _accepted("eol-in-git", "PATCH-14", "In a repository, git converts the line endings.", task)


def syntax_cases() -> Iterator[Case]:
    mail = f"From: A Script <script@example.com>\nSubject: Fix\n\nText.\n---\n{HEAD}{HUNK}-- \n2.40\n"
    yield _accepted("mail", "PATCH-1", "Text around a diff is ignored.", _solved_by(mail))
    table = {
        "prose": ("A patch holds no diff.", "Change c to x.\n"),
        "bom": ("A patch has a byte-order mark.", "\ufeff" + HEAD + HUNK),
        "hunk-cut-short": ("A hunk lacks a line that it declares.", HEAD + HUNK.removesuffix(" d\n")),
        "no-final-lf": ("A hunk's last line has no LF.", HEAD + HUNK.removesuffix("\n")),
        "idle-hunk": ("A hunk changes nothing.", HEAD + HUNK + "@@ -5,1 +5,1 @@\n e\n"),
    }
    yield from _refused("PATCH-1", table)

    quoted = '--- "a/caf\\303\\251.txt"\n+++ "b/caf\\303\\251.txt"\n' + HUNK
    yield _accepted("quoted-name", "PATCH-2", "A name is quoted.", _solved_by(quoted).write(f"{REPO}/café.txt", LINES))
    patch = "--- list.txt.orig\n+++ list.txt\n" + HUNK
    yield _accepted("plain-names", "PATCH-2", "A plain diff has two names and no folder.", _solved_by(patch))
    task = _solved_by("--- src/list.txt\n+++ src/list.txt\n" + HUNK).move(f"{REPO}/list.txt", f"{REPO}/src/list.txt")
    yield lint("no-prefix", "PATCH-2", "A name's first folder is dropped, whatever it is.", task, REFUSED)

    paths = {
        "parent-folder": ("A patch writes above the repo.", "../new.txt"),
        "git-folder": ("A patch writes into what Windows reads as .git.", "GIT~1/config"),
        "drive-letter": ("A path begins with a drive letter.", "C:/new.txt"),
        "below-file": ("A patch writes below a file.", "list.txt/new.txt"),
    }
    yield from _refused("PATCH-3", {name: (about, diff(path, None, "new\n")) for name, (about, path) in paths.items()})
    task = _solved_by(diff("UP/new.txt", None, "new\n")).write(f"{REPO}/docs/a.txt", "a\n").link(f"{REPO}/up", "docs")
    yield lint("below-link", "PATCH-3", "A patch writes below a link, in another case.", task, REFUSED)


def application_cases() -> Iterator[Case]:
    yield _accepted("offset", "PATCH-4", "A hunk matches at another line.", _solved_by(HEAD + HUNK, "y\nz\n" + LINES))
    task = one_gate("conforming").write(f"{REPO}/list.txt", "a\nb\nc\nd\nm\nb\nc\nd\ne\n")
    task.write(PATCH, HEAD + HUNK.replace("2,3", "4,3")).write(CHANGE, HEAD + "@@ -7,3 +7,3 @@\n x\n-d\n+y\n e\n")
    yield _accepted("later-of-two", "PATCH-4", "Of two matches equally near, the variant needs the later.", task)
    task = _solved_by(HEAD + HUNK, LINES.replace("\n", "\r\n"))
    yield lint("line-endings", "PATCH-4", "The file has CRLF and the patch does not.", task, REFUSED)
    table = {
        "other-context": ("One line of context differs.", HEAD + HUNK.replace(" d", " z")),
        "not-at-start": ("A hunk for line 1 matches only further on.", HEAD + HUNK.replace("2,3", "1,3")),
        "not-at-end": ("A hunk with no final context is not at the end.", HEAD + "@@ -2,2 +2,2 @@\n b\n-c\n+x\n"),
        "hunks-overlap": ("Two hunks cover one line.", HEAD + HUNK + "@@ -4,2 +4,2 @@\n d\n-e\n+y\n"),
    }
    yield from _refused("PATCH-4", table)

    twice = HEAD + HUNK + HEAD + HUNK.replace("-c\n+x", "-x\n+y")
    yield _accepted("patched-twice", "PATCH-5", "A second diff builds on the first.", _solved_by(twice))
    yield _accepted("name-reused", "PATCH-5", "A renamed file's name is used again.", _solved_by(RENAME + _NEW_LIST))
    table = {
        "no-source": ("The file to change is absent.", (HEAD + HUNK).replace("list", "other")),
        "target-exists": ("The file to create is there.", _NEW_LIST),
        "partial-deletion": (
            "A deletion leaves bytes.",
            "diff --git a/list.txt b/list.txt\ndeleted file mode 100644\n",
        ),
    }
    yield from _refused("PATCH-5", table)


_NEW_LIST = diff("list.txt", None, "new\n")


def _blob(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def _binary(ids: str, content: bytes) -> str:
    packed = b"\x78\x01" + deflate(content) + struct.pack(">I", zlib.adler32(content))
    line = chr(ord("A") + len(packed) - 1) + base64.b85encode(packed, pad=True).decode()
    header = f"diff --git a/list.txt b/list.txt\nindex {ids} 100644\nGIT binary patch\n"
    return f"{header}literal {len(content)}\n{line}\n\n"


def binary_cases() -> Iterator[Case]:
    content = b"\0\1\2\3"
    before, after, other = _blob(LINES.encode()), _blob(content), _blob(b"other")
    yield _accepted("binary", "PATCH-6", "A literal has both ids.", _solved_by(_binary(f"{before}..{after}", content)))
    table = {
        "binary-other-source": ("The id before is another file's.", _binary(f"{other}..{after}", content)),
        "binary-other-result": ("The id after is another file's.", _binary(f"{before}..{other}", content)),
        "binary-short-ids": ("The ids are cut short.", _binary(f"{before[:7]}..{after[:7]}", content)),
    }
    yield from _refused("PATCH-6", table)
    named = "diff --git a/README.md b/README.md\nindex 1111111..2222222 100644\n"
    named += "Binary files a/README.md and b/README.md differ\n"
    yield lint("binary-not-held", "PATCH-7", "A change is named but not held.", _solved_by(named), warnings=UNCHECKED)
    task = _solved_by(named + "diff --git a/list.txt b/list.txt\n" + HEAD + HUNK.replace("-c", "-z"))
    yield lint("rest-is-checked", "PATCH-7", "Beside a change that is not held, one does not apply.", task, REFUSED)


def role_cases() -> Iterator[Case]:
    yield lint("blank-solution", "PATCH-8", "The solution changes nothing.", _solved_by("\n"), REFUSED)
    task = only_gold().write(f"{GOLD}/diff.patch", HEAD + HUNK)
    yield lint("gold-does-not-apply", "PATCH-8", "Gold's patch is for another repo.", task, REFUSED)
    task = one_gate("conforming")
    task.write(CHANGE, task.files[PATCH].replace(b"[:limit]", b"[0:limit]"))
    about = "A variant is made against the repo before the fix."
    yield lint("variant-of-unsolved", "PATCH-8", about, task, REFUSED, tolerated=UNSHOWN)

    yield lint(
        "blank-variant", "PATCH-9", "A variant changes nothing.", one_gate("conforming").write(CHANGE, ""), UNSHOWN
    )
    task = (
        one_gate("conforming")
        .declare(gates={"gate": "conforming", "twin": "conforming"})
        .grade("qa-evidence/twin", 2, 2)
    )
    solved = task.themed(BEFORE + ADDED)
    task.write("qa-evidence/twin/change.patch", diff("depot.py", solved, solved.replace("[:limit]", "[:]")))
    rate = derived(false_failures={"of": 1})
    yield lint("same-variant", "PATCH-9 GATE-10", "Two variants' texts give one result.", task, UNSHOWN, report=rate)
    task = one_gate()
    task.write(CHANGE, variant(task, "[:limit]", "[:]"))
    yield lint("patched-oracle", "PATCH-10", "An oracle has a change of its own.", task, UNSHOWN)

    task, skipped = _without_repo(), check("patches", "skipped")
    yield lint("no-repo", "PATCH-11", "With no repo the check is skipped.", task, report=skipped)
    task = _without_repo().write(PATCH, diff("../new.txt", None, "new\n"))
    yield lint("no-repo-unsafe-name", "PATCH-11", "With no repo, a patch's names still count.", task, REFUSED)
    task = bare_task().write("env/solution/draft.patch", HEAD + "@@ -2,3 +2,3 @@\n b\n")
    yield lint("other-patch-broken", "PATCH-11", "A patch beside the solution is cut short.", task, warnings=UNCHECKED)
    task = _solved_by(HEAD + HUNK, LINES.replace("c", "x"))
    yield lint("already-solved", "PATCH-12 LEAK-3", "The solution applies only in reverse.", task, "leak.solution")


def limit_cases() -> Iterator[Case]:
    options, limit = "--max-document-size 2000", "limit.exceeded"
    for name, size, errors in (("patch-at-limit", 2000, ""), ("patch-past-limit", 2001, limit)):
        task = _solved_by((HEAD + HUNK).rjust(size, "\n"))
        yield lint(name, "PATCH-13", f"A patch has {size} bytes, under a limit of 2000.", task, errors, options=options)
    task = _solved_by(HEAD + HUNK, "z\n" * 300 + LINES)
    yield lint("too-much-work", "PATCH-13", "Applying a patch reads too many lines.", task, limit, options=options)
