"""Does a run depend on anything outside the bundle: a moving image, the network, the host's variables?"""

import re
from collections.abc import Iterator

from bundlekit._findings.content_codes import LAYOUT_HOST_VARIABLE, LAYOUT_OPEN_NETWORK, LAYOUT_UNPINNED_IMAGE
from bundlekit._findings.findings import Finding
from bundlekit._integrity.names import REPO
from bundlekit._task.harbor.dockerfile import is_pinned
from bundlekit._task.harbor.env import STEPS, TASK_TOML, dockerfile, file_at, harbor_config, read_document
from bundlekit._task.harbor.task_toml import Environment, TaskToml
from bundlekit._task.task import ENVIRONMENT, TESTS, Task
from bundlekit._util.units import first_few

_COMPOSE = f"{ENVIRONMENT}/docker-compose.yaml"
# Harbor fills an `env` value only if the whole of it is a template, but a header wherever it has one.
_WHOLE = re.compile(r"\$\{([^}:]+)(?::-.*)?\}")
_EMBEDDED = re.compile(r"(?<!\$)\$\{([A-Za-z_]\w*)")
_COMPOSE_IMAGE = re.compile(r"""^[ \t]+image:[ \t]*["']?([^\s"'$#][^\s"']*)""", re.MULTILINE)
_SET_BY_HARBOR = re.compile(r"(HOST|ENV)_\w+_PATH|CONTEXT_DIR|(MAIN|PREBUILT)_IMAGE_NAME|TEST_DIR|CPUS|MEMORY")
_MOST_NAMED = 8


def environment_is_closed(task: Task) -> Iterator[Finding]:
    yield from images_are_pinned(task)
    yield from network_is_closed(task)
    yield from host_variables_are_unread(task)


def images_are_pinned(task: Task) -> Iterator[Finding]:
    config = harbor_config(task)
    images = {
        TASK_TOML: [each.docker_image for each in _environments(config.toml) if each.docker_image],
        _COMPOSE: _COMPOSE_IMAGE.findall(_compose(task)),
    }
    folders = [ENVIRONMENT, TESTS, *(f"{STEPS}/{name}/tests" for name in config.steps)]
    if file_at(task, _COMPOSE):
        folders += [service for service in task.subfolders(ENVIRONMENT) if service != REPO]
    for path in (f"{folder}/Dockerfile" for folder in folders):
        images[path] = built.images if (built := dockerfile(task, path)) else []
    for path, names in images.items():
        if moving := [name for name in names if not is_pinned(name)]:
            yield LAYOUT_UNPINNED_IMAGE.at(path, f"It uses {_listed(moving)}, with no digest or full version.")


def network_is_closed(task: Task) -> Iterator[Finding]:
    config = harbor_config(task)
    if config.network == "public" and not config.fault and file_at(task, TASK_TOML):
        yield LAYOUT_OPEN_NETWORK.at(TASK_TOML, "The agent can reach any host, so it may look the answer up.")


def host_variables_are_unread(task: Task) -> Iterator[Finding]:
    toml = harbor_config(task).toml
    environments = _environments(toml)
    tables = [toml.solution.env, toml.verifier.env, *(step.verifier.env for step in toml.steps)]
    tables += [each.env for each in environments]
    headers = [text for each in environments for server in each.mcp_servers for text in server.headers.values()]
    in_toml = [match[1] for table in tables for value in table.values() if (match := _WHOLE.fullmatch(value))]
    in_toml += _EMBEDDED.findall("\n".join(headers))
    in_compose = [
        name
        for name in _EMBEDDED.findall(_compose(task))
        if not _SET_BY_HARBOR.fullmatch(name) and name not in toml.environment.env
    ]
    for path, names in ((TASK_TOML, in_toml), (_COMPOSE, in_compose)):
        if names:
            yield LAYOUT_HOST_VARIABLE.at(path, f"It reads {_listed(names)} from the environment of the host.")


def _environments(toml: TaskToml) -> list[Environment]:
    verifiers = [toml.verifier, *(step.verifier for step in toml.steps)]
    return [toml.environment, *(verifier.environment for verifier in verifiers if verifier.environment)]


def _compose(task: Task) -> str:
    lines = (read_document(task, _COMPOSE) or b"").decode(errors="replace").splitlines()
    return "\n".join(line for line in lines if not line.lstrip().startswith("#"))


def _listed(names: list[str]) -> str:
    return first_few(list(dict.fromkeys(names)), _MOST_NAMED, 200)
