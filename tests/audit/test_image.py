"""What reaches the image decides how bad a leak is."""

import base64
import gzip
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bundlekit._task.globs import docker_excluder
from bundlekit._task.shell import commands
from tests.audit.test_leaks import PATCH, tarred
from tests.support.tasks import CART, HIDDEN_TESTS, REPO, SOLVED_CART, diff

CONTEXT = "env/environment"
FROM = "FROM python:3.12.1-bookworm\n"
START = f"{FROM}WORKDIR /app\nCOPY repo /app\n"
ENCODED = base64.b64encode(PATCH.encode()).decode()
PACKED = base64.b64encode(gzip.compress(PATCH.encode(), mtime=0)).decode()
CLONE = f"{FROM}WORKDIR /app\nRUN git clone https://example.org/shop.git ."
COMMIT = "3f786850e387550fdab836ed7e6dc881de23001b"
GRADER = "from shop.cart import total\nassert total([3, 4]) == 7\nprint('1')\n"


def found(task, dockerfile, files=None):
    for name, content in {"Dockerfile": dockerfile, **(files or {})}.items():
        task.write(f"{CONTEXT}/{name}", content)
    findings = task.sealed().verify().report.findings
    return {(each.code, each.severity) for each in findings if each.code.startswith(("leak.", "image.", "layout.unp"))}


def only(code, severity):
    return {(code, severity)} if severity else set()


@pytest.mark.parametrize(
    ("lines", "severity"),
    [
        ("", None),
        ("COPY fix.patch /tmp/", "error"),
        ("COPY . /srv", "error"),
        ("RUN echo $((1 << 4))\nCOPY fix.patch /tmp/", "error"),
        ('COPY ["*.patch", "/srv/"]', "error"),
        ("ARG NAME=fix\nADD ${NAME}.patch notes", "error"),
        ("COPY --exclude=*.patch . /srv", None),
        ("COPY fix.patch /tmp/\nRUN git apply -R /tmp/fix.patch && rm /tmp/fix.patch", "warning"),
        ("COPY fix.patch /tmp/\nRUN rm -rf /tmp/*", "warning"),
        ("COPY fix.patch /tmp/.fix\nRUN rm -rf /tmp/*", "error"),
        ("COPY fix.patch /tmp/\nRUN rm fix.patch", "error"),
        ("COPY fix.patch /tmp/\nRUN (cd /tmp; ls); rm fix.patch", "error"),
        ("COPY fix.patch /tmp/\nRUN cd /tmp && for f in a fix; do rm -f $f.patch; done", "warning"),
        ("COPY fix.patch /tmp/\nRUN cp /tmp/fix.patch /opt/a && rm /tmp/fix.patch", "error"),
        ("COPY fix.patch /tmp/\nRUN tar czf /a.tgz /tmp/fix.patch && rm /tmp/fix.patch", "error"),
        ("COPY fix.patch /tmp/\nRUN find / -name '*.patch' | xargs rm", "warning"),
        ("COPY fix.patch /tmp/\nRUN echo 'rm /tmp/fix.patch' # rm /tmp/fix.patch", "error"),
        ("COPY fix.patch .\nRUN git init && git add . && git commit -m start && rm fix.patch", "error"),
        (f"COPY fix.patch /\n{START}", None),
        (f"COPY fix.patch /out/\n{START}COPY --from=0 /out /srv", "error"),
        (f"COPY fix.patch /\n{START}COPY --from=0 /app /srv", None),
        (f"COPY fix.patch /\nRUN git apply /fix.patch\n{START}COPY --from=0 /app /srv", "warning"),
        ("RUN --mount=type=bind,target=/in true", None),
        ("RUN --mount=source=fix.patch,target=/in git apply -R /in", "warning"),
        ("RUN --mount=type=bind,target=/in cp /in/fix.patch /srv", "error"),
    ],
)
def test_a_patch_beside_the_dockerfile(task, lines, severity):
    assert found(task, f"{START}{lines}\n", {"fix.patch": PATCH}) == only("leak.solution", severity)


@pytest.mark.parametrize(
    ("lines", "severity"),
    [
        (f"RUN echo {ENCODED} | base64 -d > /tmp/a", "error"),
        (f"RUN echo '{PACKED}' | base64 --decode | gunzip > /tmp/a", "error"),
        (f"RUN echo {PACKED} > /tmp/a", "error"),
        (f"RUN echo {ENCODED} | base64 -d > /tmp/a\nRUN git apply -R /tmp/a; rm /tmp/a", "warning"),
        (f"RUN base64 -d <<< {ENCODED} | git apply -R", "warning"),
        ("".join(f"RUN printf %s {x} >> /a\n" for x in textwrap.wrap(PACKED, 30)) + "RUN base64 -d /a >/b", "error"),
        (f"ARG A={'QUFB' * 400}{ENCODED}\nRUN echo $A | base64 -d > /a", "error"),
        (f"ENV NOTES={PACKED}", "error"),
        (f"RUN python -c \"import base64; open('/a', 'wb').write(base64.b64decode('{ENCODED}'))\"", "error"),
        (f"COPY <<'END' /srv/a\n{PATCH}END", "error"),
        (f"RUN cat <<'END' | tee /srv/a\n{PATCH}END", "error"),
        (f"RUN <<OUTER\ncd /srv\ncat > a <<'END'\n{PATCH}END\nOUTER", "error"),
        (f"RUN <<OUTER\ncd /srv\ncat > a <<'END'\n{PATCH}END\nrm a\nOUTER", "warning"),
        (f"RUN {{ echo a; echo {ENCODED}; }} > /srv/a", "error"),
        (f"# {ENCODED}", None),
    ],
    ids=range(15),
)
def test_a_patch_inside_the_dockerfile(task, lines, severity):
    assert found(task, f"{START}{lines}\n") == only("leak.solution", severity)


def test_a_script_that_writes_the_tests_and_is_removed(task):
    script = f"#!/bin/sh\ncat > /srv/t.py <<'END'\n{HIDDEN_TESTS}END\n"
    dockerfile = f"{START}COPY setup.sh /\nRUN /setup.sh && rm /setup.sh\n"
    assert found(task, dockerfile, {"setup.sh": script}) == {("leak.tests", "error")}


@pytest.mark.parametrize(
    ("ignored", "severity"), [("*.patch", None), ("*\n!repo", None), ("*.patch\n!fix*", "error"), ("a/*", "error")]
)
def test_dockerignore(task, ignored, severity):
    files = {"fix.patch": PATCH, ".dockerignore": ignored}
    assert found(task, f"{START}COPY . /srv\n", files) == only("leak.solution", severity)


def test_dockerignore_patterns_start_at_the_top():
    is_ignored = docker_excluder(["*.md", "./a/", "!a/b", "**/.git", "**.pyc", "# c", "["])
    paths = ["x.md", "d/x.md", "a/c", "a/b/c", "d/.git/HEAD", ".gitignore", "d/e.pyc"]
    assert list(filter(is_ignored, paths)) == ["x.md", "a/c", "d/.git/HEAD", "d/e.pyc"]


@pytest.mark.parametrize(
    ("lines", "files", "severity"),
    [
        ("COPY old /srv", {"old/.git/HEAD": "ref"}, "error"),
        ("RUN rm -rf .git && git init && git add . && git commit -m a", {"repo/.git/HEAD": "ref"}, "warning"),
        ("", {"repo/.git/HEAD": "ref", ".dockerignore": "**/.git"}, None),
        ("", {"repo/.git/HEAD": "ref", ".dockerignore": ".git"}, "error"),
        ("ADD a.tgz /srv", {"a.tgz": tarred("./x/.git/HEAD", b"ref")}, "error"),
        ("ADD a.tgz /srv\nRUN rm -r /srv/x/.git", {"a.tgz": tarred("./x/.git/HEAD", b"ref")}, "warning"),
        ("COPY a.tgz .\nRUN tar xzf a.tgz && rm a.tgz", {"a.tgz": tarred("x/.git/HEAD", b"ref")}, "error"),
        ("COPY a /\nRUN git clone /a /srv && rm /a", {"a": "# v2 git bundle\n"}, "error"),
    ],
)
def test_history_that_is_copied(task, lines, files, severity):
    assert found(task, f"{START}{lines}\n", files) == only("leak.git-history", severity)


@pytest.mark.parametrize(
    ("dockerfile", "severity"),
    [
        (f"{CLONE}\nRUN git checkout HEAD~1", "error"),
        (f"{CLONE} && git reset --hard {COMMIT} && git remote remove origin", "error"),
        (f"{CLONE} --depth 1 && git fetch --depth 1 origin {COMMIT} && git checkout FETCH_HEAD", "error"),
        (f"{CLONE} && git checkout {COMMIT} && git remote remove origin && git gc --prune=now", "warning"),
        (f"{CLONE} && git checkout HEAD~1 && rm -rf .git && git init && git add . && git commit -m a", None),
        (f"{CLONE} && git checkout HEAD~1\n{FROM}COPY --from=0 /app /app", "error"),
        (f"{CLONE} --depth 1 && git checkout -b work", None),
        (f"{CLONE} --depth 1 --branch v1.2", None),
        (f"{CLONE} --depth 1\nRUN --mount=target=/in patch -p1 < /in/other.patch", None),
        (f"{FROM}WORKDIR /app\nRUN git init && git fetch --depth 1 a {COMMIT} && git checkout FETCH_HEAD", None),
        (f"{FROM}WORKDIR /app\nRUN git init && git fetch a {COMMIT} && git checkout FETCH_HEAD^", "error"),
        (f"{FROM}WORKDIR /testbed\nRUN git reset --hard {COMMIT}", "error"),
        (f"{START}RUN git clone https://example.org/nvm /opt/nvm && git -C /opt/nvm checkout v0.39.7", None),
        (f"{START}RUN git clone https://example.org/a/b /src && git -C /src checkout {COMMIT}", "warning"),
        (f"{START}RUN git init && git commit -m a && git commit -m b && git checkout HEAD~1", None),
    ],
)
def test_clones(task, dockerfile, severity):
    files = {"other.patch": diff("setup.py", "version = 'unknown'\n", "version = 'released'\n")}
    assert found(task, f"{dockerfile}\n", files) == only("leak.git-history", severity)


@pytest.mark.parametrize(("more", "severity"), [("", "error"), (" && rm -rf .git", None)])
def test_a_patch_that_puts_the_bug_in_shows_in_git_diff(task, more, severity):
    dockerfile = f"{CLONE} --depth 1\nCOPY bug.patch /\nRUN patch -p1 < /bug.patch && rm /bug.patch{more}\n"
    expected = {("leak.solution", "warning")} | only("leak.git-history", severity)
    assert found(task, dockerfile, {"bug.patch": diff("shop/cart.py", SOLVED_CART, CART)}) == expected


@pytest.mark.parametrize(
    ("place", "script", "severity"),
    [
        ("/opt/check.py", "python3 /opt/check.py > /logs/verifier/reward.txt", "error"),
        ("/opt/a/check.py", "DIR=/opt/a\ncd $DIR && timeout 60 python -m pytest .", "error"),
        ("/app/grader.py", "python grader.py", "error"),
        ("/opt/expected.txt", "diff /app/out.txt /opt/expected.txt", "error"),
        ("/app/tests/test_sum.py", "pytest /app/tests/test_sum.py", None),
        ("/opt/check.py", "diff /opt/check.py /app/check.py", None),
    ],
)
def test_a_grader_in_the_image(task, place, script, severity):
    task.write("env/tests/test.sh", f"#!/bin/sh\n{script}\n")
    assert found(task, f"{START}COPY a {place}\n", {"a": GRADER}) == only("leak.tests", severity)


@pytest.mark.parametrize(
    "lines",
    [
        "COPY absent /srv",
        "COPY ../solution /srv",
        "COPY ignored /srv",
        "RUNN true",
        "RUN true\n  && false",
        "COPY repo",
        "COPY --form=a /a /a",
        "RUN cat <<END\ntext",
        "RUN --mount=type=bind,source=absent,target=/a true",
        "FROM scratch builder",
    ],
)
def test_a_dockerfile_that_cannot_build(task, lines):
    files = {"ignored": "a", ".dockerignore": "ignored"}
    assert found(task, f"{START}{lines}\n", files) == {("image.build-failed", "error")}


@pytest.mark.parametrize(
    "dockerfile",
    [
        f"{START}COPY absent* $UNSET /srv/\nADD https://example.org/a /a\nRUN echo $((1 << 4))\n",
        f"{FROM}COPY absent /unused\n{START}",
        f"{START}copy --chown=1:1 --link ./repo/../repo/ /srv\n",
    ],
)
def test_a_dockerfile_that_can_build(task, dockerfile):
    assert found(task, dockerfile) == set()


def test_the_agents_view_has_no_build_file_that_leaks(task):
    assert found(task, START, {"fix.patch": PATCH, "old/.git/HEAD": "ref", "notes": "none"}) == set()
    folder = task.sealed().unpacked(view="agent").path / CONTEXT
    assert {path.name for path in folder.iterdir()} == {"Dockerfile", "notes", "repo"}


@pytest.mark.parametrize(("dockerfile", "severity"), [(FROM, "warning"), (f"{CLONE}\n", "error")])
def test_a_pull_requests_number_leads_nowhere_without_source(task, dockerfile, severity):
    task.remove(REPO).remove("env/solution").write("env/instruction.md", "List the comments on PR #482.\n")
    assert found(task, dockerfile) == {("leak.reference", severity)}


def test_a_history_may_be_the_tasks_subject_unless_a_patch_solves_it(task):
    task.write("env/instruction.md", "Recover the commits of the deleted git branch from the reflog.\n")
    assert found(task, START, {"repo/.git/HEAD": "ref"}) == {("leak.git-history", "error")}
    task.remove("env/solution").write("env/solution/solve.sh", "git fsck --lost-found\n")
    assert found(task, START) == {("leak.git-history", "warning")}


def test_a_packed_patch_in_a_script_that_is_kept(task):
    files = {"later.sh": f"echo {PACKED} | base64 -d | gunzip\n"}
    assert found(task, f"{START}COPY later.sh /\n", files) == {("leak.solution", "error")}


def test_a_mounted_image_must_be_pinned(task):
    assert found(task, f"{START}RUN --mount=from=x:latest,target=/x true\n") == {("layout.unpinned-image", "warning")}


def test_what_compose_mounts_reaches_the_agent(task):
    compose = "services:\n  main:\n    volumes:\n      - ./notes:/notes:ro\n"
    assert found(task, START, {"docker-compose.yaml": compose, "notes/a": PATCH}) == {("leak.solution", "error")}


def test_a_repo_that_is_not_copied_still_counts(task):
    assert found(task.write(f"{REPO}/a", PATCH), FROM) == {("leak.solution", "error")}


def test_a_build_that_keeps_doubling_is_not_followed(task):
    lines = "RUN cat /a /a >> /a\n" * 60
    expected = {("leak.solution", "error"), ("leak.unscanned", "warning")}
    assert found(task, f"{START}RUN echo a > /a\n{lines}", {"fix.patch": PATCH}) == expected


@settings(derandomize=True)
@given(st.text(alphabet="a =$'\"\\\n(){}<>|&;#`-", max_size=30))
def test_any_script_is_split(script):
    assert sum(len(command.words) for command in commands(script, {})) <= len(script)
