"""Follow a task's Dockerfile, without building it, to learn which of the bundle's content reaches the agent's image."""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from posixpath import basename, dirname, join, normpath

from bundlekit._findings.findings import Severity
from bundlekit._integrity.listing import REPO
from bundlekit._task.dockerfile import Dockerfile, Instruction, absolute, assignments
from bundlekit._task.globs import docker_excluder
from bundlekit._task.harbor_env import DOCKERFILE, dockerfile, file_at, harbor_config, read_document
from bundlekit._task.image_files import Budget, Content, Files, Source, TooIntricate, member_names, unpack
from bundlekit._task.image_shell import Shell
from bundlekit._task.task import ENVIRONMENT, Task, once_per_task

COMPOSE = f"{ENVIRONMENT}/docker-compose.yaml"

_REMOTE = re.compile(r"\w+://|git@")
_UNKNOWN_VARIABLE = re.compile(r"\$(?:\w+|\{[^}]*\})")
_MAIN_SERVICE = re.compile(r"^( +)[\"']?main[\"']?:.*\n((?:\1 .*\n|[ \t]*(?:#.*)?\r?\n)*)", re.MULTILINE)
_VOLUME = re.compile(r"""^[ \t]*(?:- +|(?:- +)?source: +)["']?(?:\$\{CONTEXT_DIR\}|(\.\.?))([^:\s"']*)""", re.MULTILINE)


@dataclass
class Image:
    """What a Dockerfile builds, as far as it can be told from the bundle."""

    files: dict[str, Content] = field(default_factory=dict)
    """By their paths in the final image."""
    kept: set[Source] = field(default_factory=set)
    passing: set[Source] = field(default_factory=set)
    """What was in the image and was removed, or was given to a program that helped to build it."""
    copied: set[str] = field(default_factory=set)
    """The bundle's paths that any stage takes."""
    faults: list[tuple[int, str]] = field(default_factory=list)
    is_followed: bool = True
    """False if the build is too intricate, and so nothing is known."""


@dataclass
class Reach:
    """How bad a leak is in each place: an error where the agent finds it, a warning where it may, else none."""

    paths: dict[str, Severity] = field(default_factory=dict)
    """The bundle's entries, each by the worst of its members."""
    texts: dict[tuple[str, str], bytes] = field(default_factory=dict)
    """What the build writes out of a file's text, by that file's path and a name to use as its member."""
    _places: dict[tuple[str, str], Severity] = field(default_factory=dict)

    def add(self, path: str, member: str, severity: Severity) -> None:
        if self._places.get((path, member)) != "error":
            self._places[path, member] = severity

    def severity(self, path: str, member: str = "") -> Severity | None:
        """For a `member` of the file at `path`, or for what lies inside that member."""
        parts = member.split("/")
        found = {self._places.get((path, "/".join(parts[:depth]))) for depth in range(len(parts) + 1)}
        return "error" if "error" in found else "warning" if "warning" in found else None


@once_per_task
def image(task: Task, path: str) -> Image | None:
    """None if there is no Dockerfile at `path`, or it has no stage."""
    parsed = dockerfile(task, path)
    if not (parsed and parsed.stages):
        return None
    try:
        return _Builder(task, path, parsed).build()
    except TooIntricate:
        return Image(faults=parsed.faults, is_followed=False)


@once_per_task
def reach(task: Task) -> Reach:
    """What the agent's container gets from environment/. Withheld folders count as entries."""
    found, built = Reach(), image(task, DOCKERFILE)
    has_compose = bool(file_at(task, COMPOSE))

    def add(folder: str, severity: Severity) -> None:
        for path in _paths(task, folder):
            found.add(path, "", severity)
            found.paths[path] = found.severity(path) or severity

    if built and built.is_followed:
        _add_image(found, built)
    elif built or (harbor_config(task).toml.environment.docker_image and not has_compose):
        # With nothing to build, Harbor uploads the folder to the container.
        add(ENVIRONMENT, "error")
    if has_compose or not built:
        add(ENVIRONMENT, "warning")
    # If the Dockerfile does not copy the repo, the agent gets it in another way.
    if not (built and any(path.startswith(f"{REPO}/") for path in built.copied)):
        add(REPO, "error")
    compose = (read_document(task, COMPOSE) or b"").decode(errors="replace")
    for _, service in _MAIN_SERVICE.findall(compose + "\n"):
        for dots, rest in _VOLUME.findall(service):
            add(normpath(f"{ENVIRONMENT}/{dots or '.'}{rest}"), "error")
    return found


def _add_image(found: Reach, built: Image) -> None:
    names: dict[tuple[str, bytes], str] = {}
    groups: list[tuple[Severity, set[Source]]] = [("warning", built.passing), ("error", built.kept)]
    for severity, sources in groups:
        for source in sorted((each for each in sources if not each.git), key=lambda x: (x.path, x.line, x.data or b"")):
            if source.data is None:
                found.add(source.path, source.member, severity)
                found.paths[source.path] = severity
            elif source.data:
                name = names.setdefault(
                    (source.path, source.data), f"#{len(names) + 1}, written by the Dockerfile's line {source.line},"
                )
                found.texts[source.path, name] = source.data
                found.add(source.path, f"{name}/{source.member}".rstrip("/") if source.member else name, severity)


def _paths(task: Task, folder: str) -> list[str]:
    absent = [part for part in task.snapshot.absent if f"{part}/".startswith(f"{folder}/")]
    own = [folder] if folder in task.snapshot.entries else []
    return [*own, *(entry.path for entry in task.snapshot.under(folder)), *absent]


class _Builder:
    def __init__(self, task: Task, path: str, parsed: Dockerfile) -> None:
        self._task, self._parsed, self._folder = task, parsed, dirname(path)
        self._path = file_at(task, path) or path
        self._image = Image(faults=list(parsed.faults))
        paths = _paths(task, self._folder)
        self._budget = Budget()
        self._budget.spend(-64 * len(paths))
        self._stages: dict[int, Files] = {}
        self._context = Files(self._budget)
        ignore = read_document(task, f"{path}.dockerignore") or read_document(task, f"{self._folder}/.dockerignore")
        is_ignored = docker_excluder((ignore or b"").decode("utf-8-sig", "replace").splitlines())
        for each in paths:
            if (name := each[len(self._folder) :]) and not is_ignored(name[1:]):
                if each in task.snapshot.entries and task.snapshot.entries[each].kind == "d":
                    self._context.folder(name)
                else:
                    self._context.put(name + "/\0" * (each in task.snapshot.absent), (Source(each),))

    def build(self) -> Image:
        for index in self._needed():
            stage, files = self._parsed.stages[index], Files(self._budget)
            if stage.parent is not None:
                parent = self._stages[stage.parent]
                self._budget.spend(len(parent.removed) + len(parent.used))
                files.removed, files.used = set(parent.removed), set(parent.used)
                for name, content in parent.walk("/"):
                    files.put(name, content)
            for instruction in stage.instructions:
                self._follow(instruction, files)
            self._stages[index] = files
        self._image.files = dict(files.walk("/"))
        self._image.kept, self._image.passing = set(files.sources("/")), files.removed | files.used
        return self._image

    def _needed(self) -> list[int]:
        """Docker builds only the stages that the last one depends on."""
        stages = self._parsed.stages
        needed = {len(stages) - 1}
        for index in reversed(range(len(stages))):
            if index in needed:
                origins = (origin.lower() for each in stages[index].instructions for origin in each.origins())
                earlier = [stages[index].parent, *map(self._parsed.names.get, origins)]
                needed.update(each for each in earlier if each is not None)
        return sorted(needed)

    def _follow(self, instruction: Instruction, files: Files) -> None:
        if instruction.keyword in ("COPY", "ADD"):
            self._copy(instruction, files)
        elif instruction.keyword == "RUN":
            self._run(instruction, files)
        elif instruction.keyword == "WORKDIR":
            files.folder(instruction.workdir)
        elif instruction.keyword == "ENV":
            for name, value in assignments(instruction):
                text = value if len(value) > 100 else instruction.variables.get(name, "")
                files.put(f"/proc/environ/{name}", (self._text(instruction, text),))
        elif instruction.keyword in ("CMD", "ENTRYPOINT"):
            files.used.add(self._text(instruction, instruction.arguments))

    def _text(self, instruction: Instruction, text: str) -> Source:
        return Source(self._path, data=text.encode(), line=instruction.line)

    def _origin(self, name: str | None, files: Files) -> Files:
        """The build context, an earlier stage, or an outside image, of which nothing is known."""
        if not name:
            return self._context
        origin = self._stages.get(self._parsed.names.get(name.lower(), -1)) or Files(self._budget)
        self._budget.spend(len(origin.used))
        files.used |= origin.used
        return origin

    def _copy(self, instruction: Instruction, files: Files) -> None:
        if len(words := instruction.words()) < 2:
            return
        origin = self._origin("".join(instruction.flag("from")), files)
        target, heredocs = absolute(instruction.workdir, words[-1]), iter(instruction.heredocs)
        is_folder = words[-1].endswith(("/", "/.")) or words[-1] == "." or len(words) > 2
        is_folder = is_folder or isinstance(files.get(target), dict) or target in ("/tmp", "/opt", "/root")
        is_excluded = docker_excluder([f"**/{pattern}" for pattern in instruction.flag("exclude")])
        keeps_parents = instruction.flag("parents")

        def excluded(name: str) -> bool:
            self._budget.spend(len(instruction.flags))
            return is_excluded(name)

        self._budget.spend(len(words) * len(instruction.flags))
        for word in words[:-1]:
            if word.startswith("<<"):
                marker, body = next(heredocs, ("", ""))
                files.put(join(target, marker) if is_folder else target, (self._text(instruction, body),))
            elif not _REMOTE.match(word):
                for path in self._matching(instruction, origin, word):
                    to = target + path if keeps_parents else target
                    for name, content in self._taken(origin, path, excluded):
                        if not name and self._is_tar(instruction, content):
                            unpack(self._task, files, content[0], target)
                        elif not name and to == target and (is_folder or "*" in word):
                            files.put(join(target, basename(path)), content)
                        else:
                            files.put(to.rstrip("/") + name, content)

    def _is_tar(self, instruction: Instruction, content: Content) -> bool:
        if instruction.keyword != "ADD" or not content or instruction.flag("unpack") == ["false"]:
            return False
        return member_names(self._task, content[0], zips=False) is not None

    def _taken(self, origin: Files, path: str, excluded: Callable[[str], bool]) -> Iterator[tuple[str, Content]]:
        for name, content in origin.walk(path):
            if not excluded(name[1:] or basename(path)):
                self._image.copied.update(source.path for source in content)
                yield name, content

    def _matching(self, instruction: Instruction, origin: Files, word: str) -> list[str]:
        """A source in the context that has no wildcard must be there."""
        path = absolute("/", _UNKNOWN_VARIABLE.sub("*", word))
        if origin is not self._context:
            return origin.glob(path)
        in_bundle = self._task.followed(self._folder + path.rstrip("/"))
        if in_bundle.startswith(f"{self._folder}/"):
            path = in_bundle[len(self._folder) :]
        if "**" in path and instruction.flag("parents"):
            is_matched = docker_excluder([path])
            return [name for name, _ in origin.walk("/") if is_matched(name[1:])]
        found = origin.glob(path)
        if not (found or re.search(r"[*?[\\]", path) or self._task.snapshot.lacks(in_bundle)):
            why = ".dockerignore leaves out" if self._task.snapshot.exists(in_bundle) else f"is not in {self._folder}"
            self._image.faults.append((instruction.line, f"{instruction.keyword} needs {word[:200]}, which {why}"))
        return found

    def _run(self, instruction: Instruction, files: Files) -> None:
        covered: dict[str, list[tuple[str, Content]]] = {}
        for mount in instruction.mounts():
            if not (word := mount.get("target") or mount.get("dst") or mount.get("destination")):
                continue
            target = absolute(instruction.workdir, word)
            covered.setdefault(target, files.walk(target))
            files.detach(target)
            if mount.get("type", "bind") == "bind":
                origin = self._origin(mount.get("from"), files)
                for path in self._matching(instruction, origin, mount.get("source") or mount.get("src") or "/"):
                    for name, content in origin.walk(path):
                        files.put(target + name, content)
        words = instruction.exec_form()
        script = shlex.join(words) if words else instruction.arguments
        script += "".join(f"\n{body}{marker}" for marker, body in instruction.heredocs)
        variables = {"HOME": "/root"} | instruction.variables
        Shell(self._task, files, Source(self._path, line=instruction.line), instruction.workdir, variables).run(script)
        for target, hidden in covered.items():
            files.detach(target)
            for name, content in hidden:
                files.put(target + name, content)
