"""The runner that gets a task's images once, and gives each run a fresh container."""

import math
import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from bundlekit._audit.binding import gate_bindings
from bundlekit._audit.built_image import ImageFiles, built_image_leaks
from bundlekit._findings.content_codes import IMAGE_BUILD_FAILED, LAYOUT_MISSING, REPLAY_LIMIT_NOT_ENFORCED
from bundlekit._findings.errors import Refusal
from bundlekit._findings.findings import Finding
from bundlekit._gates import saved_images
from bundlekit._gates.build import build, no_network_option, present
from bundlekit._gates.container import Container, cores_of, enforced_limits, started
from bundlekit._gates.container_trial import Trial, agent_user, repo_folders
from bundlekit._gates.engine import Engine, new_name
from bundlekit._gates.image_search import StockFiles, read_image
from bundlekit._gates.offline_build import ALLOW_DOWNLOADS
from bundlekit._gates.runner import (
    NO_NETWORK,
    RUN,
    CannotRun,
    Platform,
    PreparedTask,
    RunOptions,
    RunOutput,
    Submission,
    line_with,
    within_capacity,
)
from bundlekit._gates.side_by_side import Capacity
from bundlekit._report.sections import ImageUse
from bundlekit._task.dockerfile import Dockerfile
from bundlekit._task.harbor_env import dockerfile, file_at, harbor_config, read_document
from bundlekit._task.harbor_steps import ImageSource, agent_image, image_sources, steps_of
from bundlekit._task.patch_apply import Blob
from bundlekit._task.run_record import digest_of
from bundlekit._task.task import ENVIRONMENT, Task
from bundlekit._task.task_toml import Environment

_USUAL_MEMORY = 1024
_SPARE_SECONDS = 600
_COMPOSE = "docker-compose.yaml"
_ONLY_NO_NETWORK = re.compile(r"\s*+(?:(?:services|main|build):|network(?:_mode)?: *[\"']?none[\"']?|version:.*)?\s*")
_LIMIT_NAMES = {"memory": "memory", "cpus": "CPUs"}


@dataclass
class ContainerRunner:
    engine: Engine
    options: RunOptions
    capacity: Capacity
    stock: StockFiles = field(default_factory=StockFiles)
    _enforced: frozenset[str] | None = None
    _offline: str | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def summary(self) -> str:
        return "in a saved image, with the Dockerfile not built" if self.options.image else "in containers"

    @contextmanager
    def prepare(self, task: Task, folder: Path | None = None) -> Iterator[PreparedTask]:
        _require_runnable(task)
        with ExitStack() as cleanup:
            with self.capacity.taking():
                images = {source: self._image(task, source, cleanup) for source in image_sources(task)}
                name = images[agent_image(task)][1]
                enforced = self._limits(name)
                workdir = (self.engine.inspect(name) or {}).get("Config", {}).get("WorkingDir")
            yield _ContainerTask(self, task, images, enforced, harbor_config(task).toml.environment.workdir or workdir)

    def _limits(self, image: str | None) -> frozenset[str]:
        with self._lock:
            if self._enforced is None and image:
                self._enforced = enforced_limits(self.engine, image)
            return self._enforced or frozenset()

    def _network_mode(self, parsed: Dockerfile, bases: Mapping[str, str]) -> str:
        if self.options.build_network:
            return "host"
        with self._lock:
            self._offline = self._offline or no_network_option(self.engine, next(iter(bases.values()), None))
        if not self._offline and any(each.keyword == "RUN" for stage in parsed.stages for each in stage.instructions):
            reason = f"{self.engine.version} could not be shown to build without a network when docker asks it to."
            raise CannotRun(
                reason, f"Use the podman command: set CONTAINER_HOST, and not DOCKER_HOST. {ALLOW_DOWNLOADS}"
            )
        return self._offline or "none"

    def _image(self, task: Task, source: ImageSource, cleanup: ExitStack) -> tuple[ImageUse, str]:
        """What to report of the image, and the name to run it by."""
        engine, options, tag = self.engine, self.options, f"localhost/{new_name()}"
        origin = f"{source.name or ''} {digest_of(task.snapshot, task.followed(source.context)) or ''}".strip()
        parsed = dockerfile(task, f"{source.context}/Dockerfile")
        base = source.name or (parsed.base if parsed else None)
        made: Literal["built", "named", "saved"] = "saved" if options.image else "named" if source.name else "built"
        if options.image:
            cleanup.callback(engine.remove_image, tag)
            ids, own = (_recorded_ids(task, source), None) if options.is_received else ((), origin)
            if options.is_received and not ids:
                raise CannotRun("Its evidence names no image, so no saved one is bound to it.", "Leave out --image.")
            image, tag = cleanup.enter_context(saved_images.loaded(engine, options.image, tag, ids, own))
        elif source.name:
            image = tag = present(engine, source.name, may_download=options.build_network)
        elif not parsed:
            raise Refusal(LAYOUT_MISSING.at(f"{source.context}/Dockerfile", "There is no Dockerfile or docker_image."))
        else:
            if parsed.faults:
                line, why = min(parsed.faults)
                raise Refusal(
                    IMAGE_BUILD_FAILED.at(f"{source.context}/Dockerfile", f"Line {line:,} cannot be built: {why}.")
                )
            ids_of = {each: present(engine, each, may_download=options.build_network) for each in parsed.images}
            cleanup.callback(engine.remove_image, tag)
            settings, enforced = harbor_config(task).toml.environment, self._limits(ids_of.get(base or ""))
            build(engine, task, source.context, tag, settings, enforced, self._network_mode(parsed, ids_of))
            image = present(engine, tag, may_download=False)
        if options.save_image:
            image = saved_images.save(engine, tag, origin, base, options.save_image)
        return ImageUse(context=source.context, id=image, base=base, made=made, engine=engine.version), tag


@dataclass(frozen=True)
class _ContainerTask:
    runner: ContainerRunner
    task: Task
    images: dict[ImageSource, tuple[ImageUse, str]]
    enforced: frozenset[str]
    workdir: str | None

    @property
    def repo(self) -> str:
        return repo_folders(self.task, self.workdir or "/")[0]

    @property
    def platform(self) -> Platform:
        uses = [use for use, _ in self.images.values()]
        network = self.runner.options.network and self._wants_network
        how = {"built": "built from the Dockerfile", "named": "that task.toml names", "saved": "that was saved"}
        image = f"in the image {how[uses[0].made]}, {uses[0].id[7:19]}, under {uses[0].engine}"
        return Platform("container", None, network, network, f"{image}, with{'' if network else 'out'} network", uses)

    @property
    def _wants_network(self) -> bool:
        return any(phase.network != "no-network" for step in steps_of(self.task) for phase in (step.agent, step.grader))

    def run(self, submission: Submission) -> RunOutput:
        capacity, settings = self.runner.capacity, harbor_config(self.task).toml.environment
        # Runs on the host's network could meet on one port.
        cores = capacity.cores if self.platform.network else math.ceil(cores_of(settings) or 1)

        def trial(submission: Submission) -> RunOutput:
            return Trial(self.task, submission, self.runner.options, self.workdir or "/", self._start).run()

        return within_capacity(capacity, trial, submission, cores, settings.megabytes or _USUAL_MEMORY)

    def _start(self, source: ImageSource, settings: Environment, network: bool) -> AbstractContextManager[Container]:
        options, steps = self.runner.options, steps_of(self.task)
        seconds = sum(2 * options.seconds(step.agent, step.grader) + options.seconds(step.grader) for step in steps)
        engine, image = self.runner.engine, self.images[source][1]
        return started(engine, image, settings, self.enforced, seconds + _SPARE_SECONDS, network=network)

    def _fresh(self) -> AbstractContextManager[Container]:
        return self._start(agent_image(self.task), harbor_config(self.task).toml.environment, False)

    def read(self, paths: Collection[str]) -> dict[str, Blob]:
        with self._fresh() as container:
            return container.read(paths, agent_user(self.task))

    def inspect(self, solved: Callable[[], Mapping[str, bytes]]) -> list[Finding]:
        use = self.images[agent_image(self.task)][0]
        with ImageFiles(self.task, self.repo) as files:
            with self.runner.capacity.taking(), self._fresh() as container:
                # Of a saved image, only the vendor says what it started from.
                read_image(container, self.runner.stock.of(container, None if use.made == "saved" else use.base), files)
            changes = solved()
            with self.runner.capacity.taking():
                return [*built_image_leaks(files, changes), *self._unenforced(use)]

    def _unenforced(self, use: ImageUse) -> Iterator[Finding]:
        settings, steps = harbor_config(self.task).toml.environment, steps_of(self.task)
        asked = ["memory", "cpus"] if settings.cpus else ["memory"]
        lacking = [_LIMIT_NAMES[key] for key in asked if key not in self.enforced]
        if use.made == "built" and self.runner.engine.is_docker_on_podman:
            lacking.append("the processes of a build")
        if self.platform.network and any("allowlist" in (each.agent.network, each.grader.network) for each in steps):
            lacking.append("the hosts that can be reached")
        if lacking:
            yield REPLAY_LIMIT_NOT_ENFORCED.at("", f"{use.engine} here sets no limit on: {', '.join(lacking)}.")

    def diagnose(self, log: bytes, *, expected: bytes = b"", programs_only: bool = False) -> CannotRun | None:
        """The image is the task's own, so only the network can be lacking."""
        if not (self._wants_network and (said := line_with(NO_NETWORK, log, expected))):
            return None
        remedy = "The task asks for the network: give --network if you accept that."
        if self.runner.options.network:
            remedy = "Check this machine's network. A container gets none if one of its phases forbids it."
        return CannotRun(f"The run could not reach the network: {said!r}.", remedy)


def _recorded_ids(task: Task, source: ImageSource) -> set[str]:
    records = [each.record for each in gate_bindings(task).values() if each.record]
    if source.context == ENVIRONMENT:
        return {each.image for each in records if each.image}
    return {image for each in records if (image := (each.grader_images or {}).get(source.context))}


def _require_runnable(task: Task) -> None:
    config, under_harbor = harbor_config(task), "Run the task under Harbor."
    if config.fault:
        raise Refusal(config.fault)
    for settings in (config.toml.environment, *(step.grader_environment for step in steps_of(task))):
        if settings.os == "windows" or settings.gpus or settings.tpu:
            raise CannotRun("The task needs Windows, a GPU or a TPU.", under_harbor)
    for source in image_sources(task):
        text = (read_document(task, path := f"{source.context}/{_COMPOSE}") or b"").decode(errors="replace")
        if not all(_ONLY_NO_NETWORK.fullmatch(line.partition("#")[0]) for line in text.splitlines()):
            raise CannotRun(f"{path} sets up services, which are not run: {_services(text)}.", under_harbor)
    for step in steps_of(task):
        if step.tests and not (file_at(task, RUN) or any(file_at(task, f"{each}/test.sh") for each in step.tests)):
            raise Refusal(LAYOUT_MISSING.at(f"{step.tests[-1]}/test.sh", "There is no grader.", "Add one."))


def _services(compose: str) -> str:
    block = re.search(r"^services:.*\n((?:[ \t#].*\n|\r?\n)*)", f"{compose}\n", re.MULTILINE)
    keys = re.findall(r"^( +)[\"']?([\w.-]+)[\"']?:", block[1] if block else "", re.MULTILINE)
    return ", ".join(name for indent, name in keys if indent == keys[0][0])[:300] or "main"
