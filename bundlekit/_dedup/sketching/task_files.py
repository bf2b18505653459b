"""The probes of a task, whose parts quote one another."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import msgspec
from blake3 import blake3

from bundlekit._bundle.load import Loaded
from bundlekit._dedup.sketch import Probe
from bundlekit._dedup.sketching.drafts import TASK_ROLES, Draft, Drafter
from bundlekit._dedup.sketching.prints import Prints
from bundlekit._dedup.sketching.quotes import Quoted, probes_of, quoted_from
from bundlekit._dedup.sketching.sets import union
from bundlekit._dedup.sketching.sources import Opener, Source
from bundlekit._findings.errors import Refusal
from bundlekit._fingerprint.text import as_utf8
from bundlekit._integrity.listing import MANIFEST, REPO
from bundlekit._report.sections import MatchRole
from bundlekit._task import manifest
from bundlekit._task.globs import matcher
from bundlekit._task.manifest import TaskManifest
from bundlekit._task.solution import PATCH_SUFFIXES, repo_tree, solution_patch, solved_tree
from bundlekit._task.task import GOLD, Task, role_of
from bundlekit._util.limits import Limits


def task_in(loaded: Loaded, limits: Limits) -> Task | None:
    """Its manifest holds only `third_party`: a fault in another field must not make a solution a mere repo file."""
    snapshot = loaded.snapshot
    if loaded.manifest:
        is_task = loaded.manifest.format == manifest.TASK_FORMAT
    else:
        is_task = snapshot.is_file(MANIFEST) and (snapshot.is_file("env/instruction.md") or snapshot.exists(REPO))
    globs: list[str] = []
    with suppress(msgspec.ValidationError):
        globs = msgspec.convert(loaded.fields.get("third_party", []), list[str])
    source = manifest.Source(license="")
    bare = TaskManifest(format=manifest.TASK_FORMAT, id="", version="", producer="", source=source, third_party=globs)
    return Task(snapshot, bare, limits) if is_task else None


def role_in(task: Task | None, path: str) -> MatchRole:
    if task is None:
        return "repo"
    role = role_of(path)
    is_gold = posixpath.dirname(path) == GOLD and path.lower().endswith(PATCH_SUFFIXES)
    return "solution" if is_gold or (role != "repo" and path == solution_patch(task)) else role


class TaskFiles:
    """Takes a task's files one by one, and gives the probes of those outside the repo once it has seen them all."""

    def __init__(self, task: Task, opener: Opener, *, renamed: bool) -> None:
        self._task = task
        self._drafter = Drafter(task, opener, renamed, repo_tree(task), solved_tree(task))
        self._repo: list[Source] = []
        self._drafts: list[Draft] = []

    def add(self, source: Source) -> None:
        if source.role == "repo":
            self._repo.append(source)
        else:
            self._drafts.append(self._drafter.draft(source))

    def probes(self) -> Iterator[Probe]:
        parts = [draft.source for draft in self._drafts if draft.source.role in TASK_ROLES]
        runs = [draft for draft in self._drafts if draft.source.role not in TASK_ROLES]
        names = "\n".join(source.entry.path.removeprefix(f"{REPO}/") for source in self._repo)
        repo = _quoted(self._repo, [names.encode(errors="replace")], self._drafts)
        task = repo.plus(_quoted(parts, self._drafter.written, runs))
        for draft in self._drafts:
            if draft.is_recording:
                heard = union(self._drafter.heard[posixpath.dirname(draft.source.entry.path)])
                draft = replace(draft, known=Prints(shingles=heard))
            yield from probes_of(draft, repo if draft.source.role in TASK_ROLES else task)

    def third_party(self) -> Callable[[str], bool]:
        """Whether the repo file at a bundle's path is exempt. None is while the solution's reach is unknown."""
        globs, touched = self._task.manifest.third_party, self._drafter.touched
        if globs and touched is not None:
            with suppress(Refusal):
                matches = matcher(globs, "third_party")
                return lambda path: (
                    (inner := path.removeprefix(f"{REPO}/")) not in touched
                    and (matches(inner) or (matches(path) and not matches(f"{REPO}/")))
                )
        return lambda _: False


def _quoted(sources: list[Source], more: list[bytes], drafts: list[Draft]) -> Quoted:
    def texts() -> Iterator[bytes]:
        yield from (source.text() for source in sources)
        yield from map(as_utf8, more)

    contents = [*(source.entry.blake3 or b"" for source in sources), *(blake3(text).digest() for text in more)]
    return quoted_from(texts, contents, [draft for draft in drafts if not draft.apart])
