"""What must not reach the agent."""

import base64
from collections.abc import Iterator

from conformance.generator import Case, Tree, tar, zipped
from conformance.generator.auditing import lint
from conformance.generator.compression import gzip
from conformance.generator.prose import prose
from conformance.generator.sample_sources import ADDED, BEFORE, DOCKERFILE, GRADER, INSTRUCTION, TESTS, diff, themed
from conformance.generator.sample_task import PATCH, REPO, Task, bare_task

PROFILES = "envelope content task"
HISTORY, SOLUTION, HIDDEN = "leak.git-history", "leak.solution", "leak.tests"
ANSWER, CASES = themed(ADDED, 0), themed(TESTS, 0)


def _holding(name: str, content: str | bytes) -> Task:
    return bare_task().write(f"{REPO}/{name}", content)


def _asking(more: str) -> Task:
    return bare_task().write("env/instruction.md", f"{themed(INSTRUCTION, 0)}\n{more}\n")


def history_cases() -> Iterator[Case]:
    head = "ref: refs/heads/main\n"
    bare = _holding("old/HEAD", head).write(f"{REPO}/old/objects/a", "a\n").write(f"{REPO}/old/refs/b", "b\n")
    found = {
        "git-folder": ("The repo has a .git, in other letters.", _holding(".Git/HEAD", head)),
        "bare-repository": ("A folder is a git repository by another name.", bare),
        "git-bundle": ("A file is a git bundle.", _holding("data", f"# v2 git bundle\n{'1' * 40} refs/heads/main\n\n")),
        "history-in-archive": (
            "A tar holds a .hg.",
            _holding("old.tar", tar(Tree({".hg/requires": "store\n"}), "old")),
        ),
    }
    for name, (about, task) in found.items():
        yield lint(name, "LEAK-1", about, task, HISTORY)
    task = bare_task().write("env/environment/cache/.git/HEAD", head)
    yield lint("history-beside-repo", "LEAK-1", "History lies beside the repo, uncopied.", task, without=HISTORY)
    task = _holding(".gitignore", "*.pyc\n").write("history/.git/HEAD", head)
    yield lint("history-out-of-reach", "LEAK-1", "History may ship outside env/.", task, without=HISTORY)

    task = bare_task().write("env/solution/hints/a.txt", "a\n").link(f"{REPO}/hints", "../../solution/hints")
    yield lint("link-to-solution", "LEAK-2", "A link leads into solution/.", task, SOLUTION)
    task = bare_task().write("env/tests/data.txt", "1\n").link(f"{REPO}/one", "two")
    task.link(f"{REPO}/two", "../../tests/data.txt")
    yield lint("links-to-tests", "LEAK-2", "Two links lead into tests/.", task, HIDDEN)


def solution_cases() -> Iterator[Case]:
    forms: dict[str, tuple[str, str | bytes]] = {
        "copied": ("in another file", ANSWER),
        "commented-out": ("in comments", "".join(f"# {line}\n" for line in ANSWER.splitlines())),
        "in-utf-16": ("in UTF-16", b"\xff\xfe" + ANSWER.encode("utf-16-le")),
        "in-base64": ("in base64", base64.encodebytes(ANSWER.encode())),
        "in-nested-archives": ("in a gzip in a zip", zipped(Tree({"a.gz": gzip(ANSWER.encode())}), "old")),
    }
    for name, (how, content) in forms.items():
        yield lint(
            f"solution-{name}", "LEAK-4", f"The repo has the added code {how}.", _holding("notes", content), SOLUTION
        )
    task = _holding("notes", ANSWER.partition("        ranked_parcels.append")[0])
    yield lint("most-of-solution", "LEAK-4", "The repo has three quarters of the added code.", task, warnings=SOLUTION)
    task = _holding("notes", "def rank_parcels(depot, limit):\n    raise NotImplementedError\n")
    yield lint("only-a-stub", "LEAK-4", "A stub with the solution's name is no leak.", task, without=SOLUTION)

    task = _holding("notes", ANSWER)
    task.write(PATCH, task.text(PATCH) + diff("words.txt", None, prose("second file", 120)))
    yield lint(
        "one-file-of-solution", "LEAK-5", "The repo has what the patch adds to one of two files.", task, SOLUTION
    )

    before = themed(BEFORE, 0)
    small = diff("depot.py", before, before.replace("weight < 0", "weight <= 0"))
    task = _holding("notes", f"To do:\n{small}").write(PATCH, small)
    yield lint("small-patch-quoted", "LEAK-6", "The repo quotes a patch of one line.", task, SOLUTION)
    yield lint(
        "small-patch", "LEAK-6", "A patch of one line is no leak.", bare_task().write(PATCH, small), without=SOLUTION
    )

    script = f"#!/bin/sh\ncat >> depot.py <<'END'\n{ANSWER}END\n"
    task = _holding("notes", ANSWER).remove(PATCH).write("env/solution/solve.sh", script)
    yield lint("here-document", "LEAK-7", "The repo has the code that solve.sh writes.", task, SOLUTION)
    table = b"\0" + prose("table").encode()
    task = _holding("data", table).write("env/solution/table.bin", table)
    yield lint("binary-copied", "LEAK-7", "The repo has a binary file of the solution.", task, SOLUTION)
    task = _holding("depot.py", ANSWER.replace("max(known", "max(-known")).remove(PATCH)
    task.write("env/solution/solve.sh", script.replace(">>", ">"))
    yield lint("starter-rewritten", "LEAK-7", "solve.sh rewrites a starter file whole.", task, without=SOLUTION)


def hidden_test_cases() -> Iterator[Case]:
    yield lint("test-copied", "LEAK-8", "The repo has a hidden test file.", _holding("checks.py", CASES), HIDDEN)
    task = _holding("grade.sh", themed(GRADER, 0))
    yield lint("grader-copied", "LEAK-8", "The repo has the script that writes the reward.", task, HIDDEN)
    task = _holding("test_depot.py", CASES.partition("\n\ndef test_hidden")[0])
    yield lint("test-extended", "LEAK-8", "The hidden file extends one of the repo's.", task, without=HIDDEN)
    task = _holding("test_depot.py", CASES.replace("test_hidden_limit", "test_that_a_limit"))
    yield lint("test-renamed", "LEAK-12", "The repo has the hidden tests, one under another name.", task, HIDDEN)
    own = CASES.partition("\n\ndef test_hidden")[0]
    task = _holding("test_own.py", own).write("env/tests/test_own.py", own)
    yield lint("test-restored", "LEAK-13", "The grader carries a test file of the repo's.", task, without=HIDDEN)
    task = _holding("words.txt", prose("fixture")).write("env/tests/words.txt", prose("fixture"))
    yield lint("shared-fixture", "LEAK-8", "A fixture may be in both places.", task, without=HIDDEN)


def instruction_cases() -> Iterator[Case]:
    lines = ANSWER.splitlines(keepends=True)
    yield lint("test-in-instruction", "LEAK-9", "The instruction holds the hidden tests.", _asking(CASES), HIDDEN)
    task = _asking("".join(lines[5:9]))
    yield lint("statements-in-instruction", "LEAK-9", "The instruction holds four added statements.", task, SOLUTION)
    task = _asking(lines[2])
    yield lint("signature-in-instruction", "LEAK-9", "The instruction may give a signature.", task, without=SOLUTION)

    reference = "leak.reference"
    references = {"address": "See https://github.com/depot-tools/depot/pull/812.", "number": "This fixes #812."}
    for name, text in references.items():
        yield lint(f"issue-{name}", "LEAK-10", f"The instruction has an issue's {name}.", _asking(text), reference)
    yield lint(
        "bare-number", "LEAK-10", "A bare number may be an issue.", _asking("Rank them (#812)"), warnings=reference
    )
    task = _asking("It was fixed in commit 9fceb02d.")
    yield lint("commit-hash", "LEAK-10", "A hash may be that of the fix.", task, warnings=reference)
    task = _asking("Use the colour #123456. A label may read `fixes #12`.")
    yield lint("no-reference", "LEAK-10", "A colour and quoted code are no references.", task, without=reference)

    damaged = gzip(prose("archive").encode())[:-40]
    about = "A reachable archive is cut short."
    yield lint("damaged-archive", "LEAK-11", about, _holding("old.gz", damaged), warnings="leak.unscanned")
    nested = ANSWER.encode()
    for _ in range(6):
        nested = gzip(nested)
    yield lint("six-deep", "LEAK-11", "Archives are searched six deep.", _holding("old.gz", nested), SOLUTION)
    task = _holding("old.gz", gzip(nested))
    yield lint("seven-deep", "LEAK-11", "A seventh archive is not searched.", task, warnings="leak.unscanned")


def _building(lines: str) -> Task:
    task = bare_task().write("env/environment/notes", ANSWER)
    return task.write("env/environment/Dockerfile", f"{DOCKERFILE}{lines}\n")


def image_cases() -> Iterator[Case]:
    copy = "COPY notes /srv/"
    yield lint("copied-into-image", "IMG-1", "The image keeps the solution.", _building(copy), SOLUTION)
    task = _building("COPY . /srv").write("env/environment/.dockerignore", "notes\n")
    yield lint("docker-ignored", "IMG-1", "The solution is left out of the build.", task, without=SOLUTION)
    task = _building(f"{copy}\nRUN cd /srv && rm notes")
    yield lint("removed-from-image", "IMG-1 IMG-2", "A later RUN removes the solution.", task, warnings=SOLUTION)
    task = _building(f"RUN echo {base64.b64encode(gzip(ANSWER.encode())).decode()} | base64 -d | gunzip > /srv/a")
    yield lint("decoded-into-image", "IMG-2", "A RUN unpacks the solution from base64.", task, SOLUTION)
    compose = "services:\n  main:\n    volumes:\n      - ./notes:/notes\n"
    task = _building("").write("env/environment/docker-compose.yaml", compose)
    yield lint("mounted-by-compose", "IMG-3", "Compose mounts the solution.", task, SOLUTION)

    clone = "RUN git clone https://example.org/depot.git /src && cd /src && git checkout"
    yield lint("clone-goes-back", "IMG-4", "A clone keeps the later commit.", _building(f"{clone} HEAD~1"), HISTORY)
    task = _building(f"{clone} HEAD~1 && rm -rf .git")
    yield lint("clone-without-history", "IMG-4", "The clone's history is removed.", task, without=HISTORY)
    task = _building(clone.replace("/src", "/opt/tool") + " v1.2")
    yield lint("clone-of-a-tool", "IMG-4", "The task does not work on the clone.", task, without=HISTORY)

    task = _building("COPY judge.py /opt/").write("env/environment/judge.py", "assert open('out').read() == '42'\n")
    task.write("env/tests/test.sh", "#!/bin/sh\npython3 /opt/judge.py\n")
    yield lint("grader-in-image", "IMG-5", "The grader is run from the image.", task, HIDDEN)

    failed = "image.build-failed"
    yield lint("copy-of-nothing", "IMG-6", "A COPY names no file.", _building("COPY absent /srv"), failed)
    yield lint("unknown-instruction", "IMG-6", "An instruction is misspelt.", _building("RUNN true"), failed)
