"""What the image gives away that no search of text finds, a grader or a clone's history, and builds that must fail."""

import re
from collections.abc import Iterator
from posixpath import basename, dirname
from typing import NamedTuple

from bundlekit._audit.leak_patterns import AgentView, within
from bundlekit._findings.content_codes import IMAGE_BUILD_FAILED, LEAK_GIT_HISTORY, LEAK_TESTS, LEAK_UNSCANNED
from bundlekit._findings.findings import Finding, Severity
from bundlekit._integrity.listing import REPO
from bundlekit._task.dockerfile import absolute
from bundlekit._task.harbor_env import DOCKERFILE, STEPS, file_at, harbor_config, read_document
from bundlekit._task.image import Image, image
from bundlekit._task.image_files import GitState, content_of, git_states
from bundlekit._task.shell import SHELLS, commands
from bundlekit._task.task import ENV, TESTS, Task

_MOST_FAULTS = 10
_USUAL_WORKDIR = "/app"
_RUNS_A_FILE = re.compile(r"python[\d.]*|py\.?test|node|deno|bun|bats|ruby|perl|php|Rscript|uvx?|npx|tsx|go|java")
_TOOL_FOLDER = re.compile(r"^/(?:opt|usr|tmp)/|/\.")
_GRADER_NAME = re.compile(r"grade|grading|hidden|verif|judge|scor(?:e|ing)|held_?out", re.IGNORECASE)
_ANSWERS_NAME = re.compile(r"expected|golden|answer|ground_?truth|solution|oracle", re.IGNORECASE)
# `^(?>.*?x)` finds a line's first x and tries no other, since a minified line has thousands.
_JUDGES = re.compile(rb"(?im)\bassert|\bexpect|\breward|^(?>.*?\bcheck\w*\().*==|^(?>.*?==).*\b(?:pass|score|correct)")
_HANDLES_SOURCE = re.compile(r"\bgit(?:hub|lab)?\b|\n@@ -|\bsed -i|/testbed\b")
_VERSION_CONTROL = re.compile(r"\b(?:git|svn|subversion|mercurial)\b", re.IGNORECASE)
_HISTORY_TERM = re.compile(r"\b(commit|branch|history|reflog|rebas|merg|stash|bisect|cherry-pick|trunk)", re.IGNORECASE)
_HISTORY_COMMAND = re.compile(
    r"(?m)\b(?:svn|hg )"
    r"|^(?>.*?\bgit\b).*\b(?:log|reflog|fsck|rebase|merge|bisect|cherry-pick|filter-\w+|rev-list|cat-file|stash)\b"
)
_PATH = re.compile(r"(?<![\w./}-])/[\w.@+-]+(?:/[\w.@+-]+)*")


class TaskTexts(NamedTuple):
    instruction: str
    solution: str
    grader_scripts: list[str]
    tests: str


def build_faults(task: Task) -> Iterator[Finding]:
    """With a prebuilt image, Harbor builds the Dockerfile only when asked to."""
    config = harbor_config(task)
    built: dict[str, Severity] = {DOCKERFILE: "warning" if config.toml.environment.docker_image else "error"}
    graders = [(TESTS, config.toml.verifier), *((f"{STEPS}/{s.name}/tests", s.verifier) for s in config.toml.steps)]
    for folder, verifier in graders:
        if (verifier.mode or config.toml.verifier.mode) == "separate":
            is_prebuilt = verifier.environment and verifier.environment.docker_image
            built[f"{folder}/Dockerfile"] = "warning" if is_prebuilt else "error"
    for path, severity in built.items():
        found = image(task, path) or Image()
        for line, why in sorted(found.faults)[:_MOST_FAULTS]:
            yield IMAGE_BUILD_FAILED.at(path, f"Line {line:,} cannot be built: {why}.", severity=severity)


def image_leaks(view: AgentView) -> Iterator[Finding]:
    if not (built := image(view.task, DOCKERFILE)):
        return
    if not built.is_followed:
        message = "The build is too intricate to follow, so all of its folder counts as being in the image."
        yield LEAK_UNSCANNED.at(DOCKERFILE, message, "Simplify the Dockerfile.")
        return
    # Most images keep nothing but the repo.
    if any(source.git or not within(source.path, REPO) for content in built.files.values() for source in content):
        texts = task_texts(view)
        yield from _clones_hold_no_fix(view.task, built, texts)
        yield from _grader_is_outside(view.task, built, texts)


def has_upstream(view: AgentView) -> bool:
    """Whether the task may be about some project's source, where the number of an issue can be looked up."""
    task = view.task
    if task.snapshot.exists(REPO) or task.snapshot.absent or harbor_config(task).toml.environment.docker_image:
        return True
    build = (read_document(task, DOCKERFILE) or b"").decode(errors="replace")
    return bool(_HANDLES_SOURCE.search(f"{build}\n{task_texts(view).solution}"))


def is_about_history(view: AgentView) -> bool:
    """Whether a history is the task's input, as when commits are to be recovered or migrated."""
    texts = task_texts(view)
    terms = {term.lower() for term in _HISTORY_TERM.findall(texts.instruction)}
    is_asked = len(terms) >= 3 and bool(_VERSION_CONTROL.search(texts.instruction))
    is_used = not texts.solution or bool(_HISTORY_COMMAND.search(texts.solution))
    return is_asked and is_used and "\n@@ -" not in texts.solution


def task_texts(view: AgentView) -> TaskTexts:
    def read(path: str) -> str:
        return (read_document(view.task, path) or b"").decode(errors="replace")

    # A grader with an image of its own does not run in the agent's.
    graders = [folder for folder in view.tests if not file_at(view.task, f"{folder}/Dockerfile")]
    tests = [path for folder in graders for path, _ in view.files(folder)]
    return TaskTexts(
        "\n".join(read(f"{folder}/instruction.md") for folder in (ENV, *view.steps)),
        "\n".join(read(path) for folder in view.solutions for path, _ in view.files(folder)),
        [read(path) for path in tests if path.endswith(".sh")],
        "\n".join(read(path) for path in tests if path.endswith((".sh", ".py"))),
    )


def is_named(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|/\w|\.\w)", text))


def _clones_hold_no_fix(task: Task, built: Image, texts: TaskTexts) -> Iterator[Finding]:
    for folder, source, state in git_states(built.files.items()):
        if _undoes_solution(task, state, texts.solution):
            what = "a commit from before a patch that takes the solution out"
            severity: Severity | None = "error"
        elif state.checked_out:
            what = "the commits after the one that is checked out"
            severity = "error" if state.went_back else _clone_severity(task, folder, state, texts)
        else:
            continue
        message = f"The image keeps the git history of {folder[:200]}, with {what} (line {source.line:,})."
        if "objects" in state.cleaning and (state.patches or "refs" in state.cleaning) and severity:
            severity, message = "warning", f"{message} It is pruned, so make sure that they are gone."
        if severity:
            hint = "Remove its .git in the Dockerfile, or fetch only the starting commit into an empty repository."
            yield LEAK_GIT_HISTORY.at(source.path, message, hint, severity=severity)


def _clone_severity(task: Task, folder: str, state: GitState, texts: TaskTexts) -> Severity | None:
    """An error for the repository that the agent works on, and nothing for one where tools are installed."""
    workdir = harbor_config(task).workdir or _USUAL_WORKDIR
    name = (task.manifest.source.name or "").lower()
    is_source = "/" in name and state.url.lower().removesuffix(".git").endswith(name.removesuffix(".git"))
    edit = r"(?m)(?:(?:\bcd|-[Cd]|>) +|^(?>.*?\bsed -i).* )"
    is_edited = re.search(rf"{edit}[\"']?{re.escape(folder)}(?![\w.-])", texts.solution)
    has_patch = "\n@@ -" in texts.solution
    is_below = workdir != "/" and within(folder, workdir) and not task.snapshot.exists(REPO)
    if is_source or within(workdir, folder.rstrip("/")) or (has_patch and (is_edited or is_below)):
        return "error"
    is_used = is_edited or is_below or is_named(texts.instruction, folder)
    return None if _TOOL_FOLDER.search(folder) and not is_used else "warning"


def _undoes_solution(task: Task, state: GitState, solution: str) -> bool:
    """Whether a patch applied in the repository makes mostly the solution's changes, in either direction."""
    if not state.patches:
        return False
    lines = set(map(str.strip, solution.splitlines()))
    changes = _changed_lines(solution)
    for patch in state.patches:
        changed = _changed_lines(content_of(task, [patch]).decode(errors="replace"))
        if changed and 2 * len(changed & (changes or lines)) >= min(len(changed), len(changes or changed)):
            return True
    return False


def _changed_lines(patch: str) -> set[str]:
    return {line.strip() for line in re.findall(r"^(?!\+\+\+ |--- )[-+](.{8,})", patch, re.MULTILINE)}


def _grader_is_outside(task: Task, built: Image, texts: TaskTexts) -> Iterator[Finding]:
    """A file that the instruction names, or that lies among those to work on, is meant to be seen."""
    workdir = harbor_config(task).workdir or _USUAL_WORKDIR
    run = {path for script in texts.grader_scripts for path in _executed(script, workdir)}
    read, written = set(_PATH.findall(texts.tests)), set(_PATH.findall(texts.solution))
    shown = {source for path, content in built.files.items() if within(path, workdir) for source in content}
    for path, content in built.files.items():
        is_run = path in run or dirname(path) in run
        if not (content and (is_run or path in read)) or path in written or content[0].git:
            continue
        folder, source = dirname(path), content[0]
        if is_named(texts.instruction, basename(path)) or (folder != workdir and is_named(texts.instruction, folder)):
            continue
        if within(source.path, REPO):
            continue
        is_named_grader = path in run and _GRADER_NAME.search(path)
        text = content_of(task, content) if is_run else b""
        if ((source not in shown or is_named_grader) and _JUDGES.search(text)) or (is_named_grader and b"==" in text):
            what = "the grader runs it"
        elif _ANSWERS_NAME.search(path):
            what = "the grader reads its answers"
        else:
            continue
        message = f"The image has it at {path[:200]}, where {what}, and where the agent can read it."
        yield LEAK_TESTS.at(source.path, message, "Move it to env/tests/, which Harbor adds only for grading.")


def _executed(script: str, folder: str) -> Iterator[str]:
    """The paths of the programs, scripts and folders of tests that `script` runs."""
    for command in commands(script, {}):
        operands = command.operands("-m", "-c")
        if command.name == "cd" and operands:
            folder = absolute(folder, operands[0])
        elif command.name in SHELLS or _RUNS_A_FILE.fullmatch(command.name):
            operands = [word for word in operands if word != "run" and not _RUNS_A_FILE.fullmatch(word)]
            runs_all = "pytest" in command.words
            yield from (absolute(folder, word.partition("::")[0]) for word in operands[: None if runs_all else 1])
        elif command.words and "/" in command.words[0]:
            yield absolute(folder, command.words[0])
