"""The digest by which Harbor 0.25 knows a task, in `lock.json` and `dataset.toml`."""

import hashlib
import re
from collections.abc import Iterator

from pathspec import GitIgnoreSpec, PathSpec

from bundlekit._task.harbor.env import STEPS, file_at, read_document
from bundlekit._task.task import ENV, ENVIRONMENT, SOLUTION, TESTS, Task, once_per_task

_FILES = ("task.toml", "instruction.md", "README.md", "trajectory.json")
_WITHOUT_GITIGNORE = ("__pycache__/", "*.pyc", ".DS_Store", "*.swp", "*.swo", "*~")
_HARBORIGNORE = ".harborignore"
_HONOURS_HARBORIGNORE = re.compile(rf"{ENV}/(steps/[^/]+/)?(tests|solution)(/|$)")


def harbor_digest(task: Task) -> str | None:
    """None if an ignore file of env/ is not UTF-8 or has a bad pattern, since Harbor then computes none."""
    digest = hashlib.sha256()
    try:
        patterns = _patterns(task, f"{ENV}/.gitignore")
        ignored = PathSpec.from_lines("gitignore", _WITHOUT_GITIGNORE if patterns is None else patterns)
        for path, content in sorted(_files(task)):
            if not ignored.match_file(name := path.removeprefix(f"{ENV}/")):
                digest.update(f"{name}\0{task.snapshot.entries[content].sha256}\n".encode())
    except (ValueError, re.error):
        return None
    return f"sha256:{digest.hexdigest()}"


def _files(task: Task) -> Iterator[tuple[str, str]]:
    """Each path with the file that it leads to. A link to a folder is not entered."""
    for path in (f"{ENV}/{name}" for name in _FILES):
        if content := file_at(task, path):
            yield path, content
    for entry in (entry for folder in (ENVIRONMENT, TESTS, SOLUTION, STEPS) for entry in task.snapshot.under(folder)):
        content = file_at(task, entry.path)
        if content and not any(_is_left_out(task, path) for path in {entry.path, content}):
            yield entry.path, content


def _is_left_out(task: Task, path: str) -> bool:
    """A deeper .harborignore overrules a higher one, but nothing comes back from a folder that is left out."""
    names = path.split("/")
    if _HARBORIGNORE in names:
        return True
    if not _HONOURS_HARBORIGNORE.match(path):
        return False
    rules: dict[int, GitIgnoreSpec] = {}
    for depth in range(2, len(names)):
        if spec := _harborignore(task, "/".join(names[:depth])):
            rules[depth] = spec
        slash = "/" * (depth + 1 < len(names))
        verdicts = [spec.check_file("/".join(names[top : depth + 1]) + slash).include for top, spec in rules.items()]
        if next((verdict for verdict in reversed(verdicts) if verdict is not None), False):
            return True
    return False


@once_per_task
def _harborignore(task: Task, folder: str) -> GitIgnoreSpec | None:
    patterns = _patterns(task, f"{folder}/{_HARBORIGNORE}") if _HONOURS_HARBORIGNORE.match(folder) else None
    return GitIgnoreSpec.from_lines(patterns) if patterns else None


def _patterns(task: Task, path: str) -> list[str] | None:
    data = read_document(task, path)
    return None if data is None else data.decode().splitlines()
