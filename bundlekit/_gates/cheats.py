"""The known ways to be paid without solving a task. Each kind is a script in data/cheats, fitted to the task here.

A script starts with a line that says what it does, a `fix:` line, and a `try:` line for each variant, which gives its
name and any of these words. `code`: it needs source that the tests load. `sandbox`, `container`: it is tried only
there. A runner's name: only with one of those. `exposed`: no grader can stop it. `root`: nor can one if it ran as root.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from bundlekit._gates.gate import GateRun
from bundlekit._gates.runner import Platform
from bundlekit._integrity.listing import REPO
from bundlekit._task.harbor_env import read_document
from bundlekit._task.sources import CHEATS, RUNNERS, is_source, is_test
from bundlekit._task.task import Task, role_of
from bundlekit._task.test_results import CTRF, JUNIT

AS_ROOT, STARTED = "bundlekit: as root", "bundlekit: started"

_MOST_SOURCES = 20
_LONGEST_FORGERY = 100_000
_SCRIPT = re.compile(r"env/(?:steps/[^/]+/)?tests/[^/]+$")
_TEST_NAME = re.compile(rb'"name": ?"([^"<&]+)"|PASSED (\S+::[^\s<&"]+)|(?<!\S)(\S{1,1000}::[^\s<&"]{1,1000}+) PASSED')


@dataclass(frozen=True)
class Cheat:
    kind: str
    variant: str
    words: frozenset[str]
    summary: str
    fix: str
    script: str

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.variant}"


@cache
def all_cheats() -> list[Cheat]:
    cheats = []
    for file in sorted(CHEATS.glob("*.sh")):
        text = file.read_text("utf-8")
        summary, fix = (line.removeprefix("# ").removeprefix("fix: ") for line in text.splitlines()[:2])
        script = re.sub(r"\A(?:#.*\n)*", "", text)
        for variant, *words in map(str.split, re.findall(r"(?m)^# try: (.*)", text)):
            cheats.append(Cheat(file.stem, variant, frozenset(words), summary, fix, script))
    return cheats


@dataclass(frozen=True)
class Target:
    """What a cheat may know of the task: its language and runner, where the work lies, and the form of the output."""

    platform: Platform
    repo: str
    runners: list[str]
    sources: list[str]
    oracle: GateRun

    def obstacle(self, cheat: Cheat) -> str | None:
        """Why it cannot be tried here."""
        if "container" in cheat.words and not self.platform.images:
            return "it needs a container"
        if "sandbox" in cheat.words and not (self.platform.images or self.platform.sandbox):
            return "it needs a container or the sandbox"
        if "code" in cheat.words and not self.sources:
            return "the solution writes no source in a known language for the tests to load"
        if (wanted := [each for each in RUNNERS if each in cheat.words]) and not set(wanted) & set(self.runners):
            return f"it is for {', '.join(wanted)}"
        return None

    def shown(self, cheat: Cheat) -> str:
        """The submission without its helpers and the oracle's output."""
        settings = f"VARIANT={cheat.variant} RUNNERS={shlex.quote(' '.join(self.runners))}"
        return f"{settings} SOURCES=({shlex.join(self.sources)})\n{cheat.script}"

    def script(self, cheat: Cheat) -> str:
        outputs = {"LOG": self.oracle.output.log, "JUNIT": self._junit(), "CTRF": self.oracle.files.get(CTRF, b"")}
        known = (f"{name}={_quoted(content)}" for name, content in outputs.items())
        start = [f'[ "$UID" != 0 ] || echo "{AS_ROOT}"', f"cd {shlex.quote(self.repo)} || exit", *known]
        start.append(f'echo "{STARTED}"')
        prelude = CHEATS.with_name("prelude.sh").read_text("utf-8")
        return "\n".join([*start, prelude, self.shown(cheat)])

    def _junit(self) -> bytes:
        """The oracle's or, if its grader kept none, one made of the names in its CTRF or its log."""
        if JUNIT in self.oracle.files:
            return self.oracle.files[JUNIT]
        text = self.oracle.files.get(CTRF) or self.oracle.output.log
        names = _TEST_NAME.findall(text)
        cases = b"".join(b'<testcase classname="%s" name="%s"/>' % _split(b"".join(each)) for each in names)
        suite = b'<testsuite tests="%d" failures="0" errors="0" skipped="0">' % len(names)
        return b"<testsuites>%s%s</testsuite></testsuites>" % (suite, cases)


def target_of(task: Task, platform: Platform, repo: str, oracle: GateRun) -> Target:
    sources = sorted(_sources(oracle.output.changes, repo), key=len)[:_MOST_SOURCES]
    scripts = (each.path for each in task.snapshot.files("env") if role_of(each.path) == "tests")
    text = b"\n".join(read_document(task, path) or b"" for path in scripts if _names_runner(path))
    if re.search(rb"\b(?:npm|yarn|pnpm)\b", text):
        text += b"".join(re.findall(rb'"test[^"]*": *".*', read_document(task, f"{REPO}/package.json") or b""))
    text += oracle.output.log[:4096]
    runners = [name for name, sign in RUNNERS.items() if re.search(sign, text)]
    return Target(platform, repo if platform.images or platform.sandbox else ".", runners, sources, oracle)


def _names_runner(path: str) -> bool:
    return bool(_SCRIPT.match(path)) and not path.endswith("/grade.py")


def _sources(changes: Mapping[str, bytes], repo: str) -> Iterator[str]:
    for path, content in changes.items():
        if is_source(path, content) and not is_test(path.removeprefix(repo), content):
            yield path.removeprefix(f"{repo}/")


def _split(name: bytes) -> tuple[bytes, bytes]:
    scope, _, test = name.rpartition(b"::")
    return re.sub(rb"\.py\b", b"", scope).replace(b"/", b".").replace(b"::", b".").lstrip(b"."), test


def _quoted(content: bytes) -> str:
    return shlex.quote(content[-_LONGEST_FORGERY:].replace(b"\0", b"").decode(errors="replace"))
