"""Build a task's Dockerfile within limits, and tell a fault of the task from one of the machine."""

import os
import re
import tempfile
from pathlib import Path

import msgspec

from bundlekit._bundle.writer import write_tree
from bundlekit._findings.content_codes import IMAGE_BUILD_FAILED
from bundlekit._findings.errors import Refusal
from bundlekit._gates.container import PROCESSES, cores_of, memory_limit
from bundlekit._gates.engine import BUILD_LABEL, RACE, Engine
from bundlekit._gates.offline_build import ALLOW_DOWNLOADS, without_downloads
from bundlekit._gates.processes import CappedLog
from bundlekit._gates.runner import NO_NETWORK, CannotRun, last_lines, line_with
from bundlekit._task.dockerfile import Dockerfile, parse_dockerfile
from bundlekit._task.harbor_env import read_document
from bundlekit._task.task import Task
from bundlekit._task.task_toml import Environment

_LONGEST_BUILD = 4 * 3600
_REFERENCE = re.compile(r"\w[\w.:/@-]*", re.ASCII)
# podman reads these as places on the host.
_TRANSPORT = re.compile(r"(?:dir|oci|oci-archive|docker-archive|docker-daemon|containers-storage|sif|tarball|ostree):")
_DOWNLOADS = re.compile(
    rb"\b(?:curl|wget|apt-get|apt|apk|dnf|yum|conda|mamba|npm|npx|pnpm|yarn|corepack|uv|poetry|gem|bundle|composer|mvn"
    rb"|gradlew?|rustup|pip3? install|git (?:clone|fetch|submodule)|go (?:get|mod|install)|cargo (?:fetch|install))\b"
)
_SHELL_FORM = re.compile(rb"(?i)(\s*RUN\s++(?:--\S++\s++)*+)(?!\\\s*$)")
# Only where the step has a process namespace of its own, in which its shell is the first.
_ALARM = b"[ $$ != 1 ] || { trap 'exit 124' USR1; ( (sleep %d && kill -USR1 1 && kill -9 -1) >/dev/null 2>&1 & ); }; "
_STEP = re.compile(rb"(?m)^(?:\[\d+/\d+\] )?(?:STEP|Step) \d+/\d+ ?: .*|process \".*\" did not complete")
_BROKEN_ENGINE = (
    rb"[Nn]o space left on device|[Cc]annot connect to|error during connect|unable to start container process: error"
    rb"|requires BuildKit|exec format error|Cannot allocate memory|exit (?:status|code:) 137|code: 137|unexpected EOF\n"
    rb"|toomanyrequests|CERTIFICATE_VERIFY_FAILED|certificate (?:signed by unknown|problem)|Connection (?:timed|reset)"
)


def present(engine: Engine, image: str, *, may_download: bool) -> str:
    """The id of an image that the task names. Raises CannotRun if it cannot be had."""
    if not _REFERENCE.fullmatch(image) or _TRANSPORT.match(image):
        raise CannotRun(f"The image {image[:200]!r} has no name that a registry could hold.", "Write its name out.")
    if not (found := engine.inspect(image)):
        missing, pull = f"The engine does not have the image {image[:300]}", "Pull or load it, and try again."
        if not may_download:
            raise CannotRun(f"{missing}.", f"{pull} To have it pulled, give --build-network.")
        log = CappedLog()
        engine.stream(["pull", "--quiet", image], log.write, proxies=True)
        if not (found := engine.inspect(image)):
            raise CannotRun(f"{missing}, and cannot pull it: {last_lines(log.content(), 1)}", pull)
    return "sha256:" + str(found["Id"]).removeprefix("sha256:")


def build(
    engine: Engine, task: Task, context: str, tag: str, settings: Environment, enforced: frozenset[str], mode: str
) -> None:
    """Raises a Refusal if the Dockerfile is at fault, and else CannotRun. `remove_image(tag)` clears what it leaves.

    `mode` is the value of --network.
    """
    path, network = f"{context}/Dockerfile", mode == "host"
    text = read_document(task, path) or b""
    if not network:
        text = without_downloads(path, text)
    parsed, name = parse_dockerfile(text), tag.rpartition("/")[2]
    seconds = min(settings.build_timeout_sec if settings.build_timeout_sec > 0 else 600, _LONGEST_BUILD)
    options = [f"--tag={tag}", "--force-rm", f"--network={mode}"]
    options += _limits(engine, settings, enforced)
    alarm = _ALARM % (seconds + 1)
    if engine.version.startswith("Podman"):
        text = _with_alarms(text, parsed, alarm)
    if engine.is_podman_client:
        options += ["--pull=never", "--layers=false", "--format=docker"]
    else:
        text = _labelled(text, parsed, name)
        # A saved image must not look like a dead run's. Podman 4 gives `--label` to every step, which hides them.
        if _may_continue(text):
            options.append(f"--label={BUILD_LABEL}=")
        else:
            text += f'\nLABEL {BUILD_LABEL}=""\n'.encode()
        options += ["--no-cache"] * engine.is_docker_on_podman
    with tempfile.TemporaryDirectory(prefix="bundlekit-") as scratch:
        folder = _write_context(task, context, text, Path(scratch, "context"))
        options.append(f"--file={folder}/Dockerfile")  # Else Podman would take a Containerfile.
        for _ in range(3):
            log = CappedLog()
            status = engine.stream(["build", *options, str(folder)], log.write, seconds, proxies=network)
            if not (status and re.search(RACE, log.content())):
                break
    if status is None:
        remedy = "Try an idle machine, or raise [environment].build_timeout_sec in task.toml."
        raise CannotRun(f"The build of {path} did not end within {seconds:g} s.", remedy)
    if status:
        raise _cause(
            path, log.content().replace(os.fsencode(scratch), b"").replace(alarm, b""), parsed, engine, network
        )


def _limits(engine: Engine, settings: Environment, enforced: frozenset[str]) -> list[str]:
    limits = [f"--memory={memory_limit(settings)}m"] if "memory" in enforced else []
    if "cpus" in enforced and (cores := cores_of(settings)):
        limits += ["--cpu-period=100000", f"--cpu-quota={round(cores * 100_000)}"]
    return limits if engine.is_docker_on_podman else [*limits, f"--ulimit=nproc={PROCESSES}:{PROCESSES}"]


def no_network_option(engine: Engine, base: str | None) -> str | None:
    """The value of --network that cuts a build off. Podman 4 silently takes docker's `none` for its default."""
    if not engine.is_docker_on_podman:
        return "none"
    for value in ("NetworkDisabled", "none") if base else ():
        log = CappedLog()
        # The step fails on purpose, so that it leaves no image.
        script = f'FROM {base}\nRUN while read -r line; do echo "device $line"; done < /proc/net/dev; false\n'
        with tempfile.TemporaryDirectory(prefix="bundlekit-") as folder:
            Path(folder, "Dockerfile").write_text(script)
            engine.stream(["build", "--force-rm", "--no-cache", f"--network={value}", folder], log.write, 120)
        # The kernel gives every namespace its idle tunnel devices.
        devices = set(re.findall(rb"(?m)^device (\S+?):", log.content()))
        if b"lo" in devices and all(re.fullmatch(rb"lo|(?:tunl|sit|gre|gretap|erspan|ip6?_?\w+)0", d) for d in devices):
            return value
    return None


def _with_alarms(text: bytes, parsed: Dockerfile, alarm: bytes) -> bytes:
    """Podman's server lets a step run on once its client has gone, so each shell step gets a time limit of its own."""
    lines, steps = text.split(b"\n"), [each for stage in parsed.stages for each in stage.instructions]
    if all(re.search(r"\b(?:ba|da|a)?sh\b", each.arguments) for each in steps if each.keyword == "SHELL"):
        for each in steps:
            if not (each.heredocs or each.exec_form()) and (start := _SHELL_FORM.match(lines[each.line - 1])):
                lines[each.line - 1] = start[0] + alarm + start.string[start.end() :]
    return b"\n".join(lines)


def _labelled(text: bytes, parsed: Dockerfile, name: str) -> bytes:
    """docker keeps an image for each step. With a label of their own they can be removed, and no build shares them."""
    lines = text.split(b"\n")
    for stage in (each for each in reversed(parsed.stages) if each.instructions):
        lines.insert(stage.instructions[0].line - 1, f"LABEL {BUILD_LABEL}={name}".encode())
    return b"\n".join(lines)


def _may_continue(text: bytes) -> bool:
    """Whether some engine would join a further line to the last one."""
    lines = [line for line in map(bytes.strip, text.split(b"\n")) if line and not line.startswith(b"#")]
    return b"".join(lines[-1:]).endswith((b"\\", b"`"))


def _write_context(task: Task, context: str, dockerfile: bytes, folder: Path) -> Path:
    top = task.followed(context)
    entries = (msgspec.structs.replace(each, path=each.path[len(top) + 1 :]) for each in task.snapshot.under(top))
    # The client follows these two on the host, so they are written as files.
    own = {"Dockerfile": dockerfile, ".dockerignore": read_document(task, f"{context}/.dockerignore")}
    # Podman would prefer these, which neither Harbor nor any check reads.
    own |= dict.fromkeys([".containerignore", "Dockerfile.containerignore"])
    folder.mkdir()
    write_tree(task.snapshot.holding([each for each in entries if each.path not in own], []), folder, None)
    for name, content in own.items():
        if content is not None:
            (folder / name).write_bytes(content)
    # Under a strict umask, only root could read them in the image.
    for path in (each for each in [folder, *folder.rglob("*")] if not each.is_symlink()):
        path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
    return folder


def _cause(path: str, log: bytes, parsed: Dockerfile, engine: Engine, network: bool) -> Exception:
    step = next(reversed(list(_STEP.finditer(log))), None)
    # BuildKit names the step after its output. An earlier step's complaints did not stop the build.
    output = log[step.start() :] if step and not step[0].startswith(b"process") else log
    said = last_lines(output, 4)
    if lack := line_with(NO_NETWORK, output) or (not network and step and _DOWNLOADS.search(step[0]) and said):
        if network:
            return CannotRun(f"The build of {path} could not reach the network: {lack!r}.", "Connect, and try again.")
        return CannotRun(f"The build of {path} needs the network, and was given none: {lack!r}.", ALLOW_DOWNLOADS)
    if lack := line_with(_BROKEN_ENGINE, output) or line_with(RACE, output):
        return CannotRun(f"{engine.version} could not build {path}: {lack!r}.", "Repair the engine, and try again.")
    instructions = [each for stage in parsed.stages for each in stage.instructions]
    is_modern = any(each.heredocs or {"link", "parents", "exclude"} & dict(each.flags).keys() for each in instructions)
    is_old = re.match(r"Podman [1-4]\.", engine.version) or b"Step 1/" in log
    if is_modern and is_old and not parsed.faults:
        message = f"{path} has here-documents or flags that {engine.version}, as it is set up, may not know: {said}"
        return CannotRun(message, "Use Podman 5 or later, or Docker with BuildKit.")
    hint = "Run `docker build` on its folder to see the whole log, and correct the step."
    return Refusal(IMAGE_BUILD_FAILED.at(path, f"The build failed: {said}", hint))
