"""What can reach the agent, and what must not, with every link followed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from bundlekit._findings.content_codes import LEAK_SOLUTION, LEAK_TESTS
from bundlekit._findings.findings import Code, Finding, Severity
from bundlekit._integrity.links import Escape
from bundlekit._integrity.listing import FILE_KINDS, Entry
from bundlekit._integrity.names import REPO
from bundlekit._task.task import ENV, ENVIRONMENT, EVIDENCE, SOLUTION, TESTS, TRAJECTORIES, Task


def within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(folder + "/")


@dataclass
class View:
    task: Task
    visible: dict[str, Severity] = field(default_factory=dict)
    """Each entry that can reach the agent, and how grave a leak there is."""
    links: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        steps = self.followed(f"{ENV}/steps")
        self.steps = [f"{steps}/{name}" for name in self.task.snapshot.children(steps)]
        self.solutions = [SOLUTION, *(f"{step}/solution" for step in self.steps)]
        self.tests = [TESTS, *(f"{step}/tests" for step in self.steps)]
        self._hidden = dict.fromkeys([*self.solutions, EVIDENCE, TRAJECTORIES], LEAK_SOLUTION)
        self._hidden |= dict.fromkeys(self.tests, LEAK_TESTS)
        self._hidden = {self.followed(folder): code for folder, code in self._hidden.items()}
        self._reach(REPO, "error")
        for folder in (ENVIRONMENT, *(f"{step}/workdir" for step in self.steps)):
            self._reach(folder, "warning")

    def followed(self, path: str) -> str:
        with suppress(Escape):
            if (resolved := self.task.links.resolve(path)) is not None:
                return resolved
        return path

    def files(self, path: str) -> Iterator[tuple[str, Entry]]:
        """The files at or below `path`, by the names that they have there; a link gives the file that it leads to."""
        for entry in self._entries(self.followed(path)):
            target = self.task.snapshot.entries.get(self.followed(entry.path)) if entry.target else entry
            if target and target.kind in FILE_KINDS:
                yield entry.path, target

    def _entries(self, path: str) -> list[Entry]:
        snapshot = self.task.snapshot
        return [snapshot.entries[path]] if path in snapshot.entries else snapshot.under(path)

    def _reach(self, start: str, severity: Severity) -> None:
        pending, walked = [(start, start)], set()
        while pending:
            origin, path = pending.pop()
            target = self.followed(path)
            if target != start and (exposed := self._exposed(target)):
                self.links += [
                    code.at(origin, f"The link leads to {folder}.", "Remove the link.", severity=severity)
                    for code, folder in exposed.items()
                ]
            elif target not in walked:
                walked.add(target)
                for entry in self._entries(target):
                    if entry.path not in self.visible:
                        self.visible[entry.path] = severity
                        if entry.target is not None:
                            pending.append((entry.path if within(entry.path, ENVIRONMENT) else origin, entry.path))

    def _exposed(self, target: str) -> dict[Code, str]:
        exposed: dict[Code, str] = {}
        for folder, code in self._hidden.items():
            # The name may differ in case, and still lead there on macOS or Windows.
            inside, above = within(target.lower(), folder.lower()), within(folder.lower(), target.lower())
            if inside or (above and self.task.snapshot.exists(folder)):
                exposed.setdefault(code, target if inside else f"a folder that holds {folder}")
        return exposed
