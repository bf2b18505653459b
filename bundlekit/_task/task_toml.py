"""task.toml, with the values that Harbor 0.25 accepts. Unknown keys are ignored, as Harbor ignores them."""

import codecs
import ipaddress
import math
import re
import tomllib
import unicodedata
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from bundlekit._integrity.causes import portability_warnings
from bundlekit._integrity.listing import folded
from bundlekit._util.caching import remembered_if_small

Network = Literal["public", "no-network", "allowlist"]
Service = Annotated[str, Meta(pattern=r"^\s*[a-zA-Z0-9][a-zA-Z0-9_.-]*\s*$")]

# tomllib's time and memory grow with the square of a key's parts.
_DEEP_KEY = re.compile(rb"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")
_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_YES = ("true", "t", "yes", "y", "on", "1")
_NO = ("false", "f", "no", "n", "off", "0")
_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}


class _TomlTable(msgspec.Struct, kw_only=True):
    pass


class _Networked(_TomlTable, kw_only=True):
    network_mode: Network | None = None
    allowed_hosts: list[str] | None = None

    def __post_init__(self) -> None:
        if self.allowed_hosts and self.network_mode != "allowlist":
            raise ValueError('`allowed_hosts` needs network_mode = "allowlist"')
        if not all(map(_is_host, self.allowed_hosts or ())):
            raise ValueError("`allowed_hosts` takes host names, addresses and ranges, not URLs or ports")


class Healthcheck(_TomlTable, kw_only=True):
    command: str
    interval_sec: float = 5
    timeout_sec: float = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


class Tpu(_TomlTable, kw_only=True):
    type: Annotated[str, Meta(min_length=1)]
    topology: Annotated[str, Meta(pattern=r"^\s*[1-9]\d*(x[1-9]\d*)+\s*$")]


class Collect(_TomlTable, kw_only=True):
    command: str
    service: Service = "main"
    user: str | int | None = None
    timeout_sec: float = 60


class McpServer(_TomlTable, kw_only=True):
    name: str
    transport: Literal["stdio", "sse", "http", "streamable-http"] = "sse"
    url: str | None = None
    command: str | None = None
    args: list[str] = []
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        needed = "command" if self.transport == "stdio" else "url"
        if not getattr(self, needed):
            raise ValueError(f"The transport {self.transport} needs a `{needed}`")
        if self.headers and self.transport == "stdio":
            raise ValueError("The transport stdio takes no `headers`")


class Environment(_Networked, kw_only=True):
    docker_image: str | None = None
    os: str | None = None
    workdir: str | None = None
    build_timeout_sec: float = 600
    cpus: float | None = None
    gpus: int | None = None
    gpu_types: list[str] | None = None
    tpu: Tpu | None = None
    skills_dir: str | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    env: dict[str, str] = {}
    mcp_servers: list[McpServer] = []
    healthcheck: Healthcheck | None = None
    allow_internet: bool | int | str | None = None
    memory: Any = None
    storage: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.os = self.os and self.os.lower()
        if self.os not in (None, "linux", "windows"):
            raise ValueError('`os` is "linux" or "windows"')
        if str(self.allow_internet).lower() not in ("none", *_YES, *_NO):
            raise ValueError("`allow_internet` is true or false")
        for name, old, new in (("memory", self.memory, self.memory_mb), ("storage", self.storage, self.storage_mb)):
            if isinstance(old, str) and new not in (_megabytes(name, old), None):
                raise ValueError(f"`{name}` and `{name}_mb` disagree")

    @property
    def megabytes(self) -> int | None:
        """Of memory."""
        size = _megabytes("memory", self.memory) if isinstance(self.memory, str) else self.memory_mb
        return size if size and size > 0 else None

    @property
    def network(self) -> Network:
        # Harbor ignores the older key beside either of the newer ones.
        is_closed = self.allowed_hosts is None and str(self.allow_internet).lower() in _NO
        return self.network_mode or ("no-network" if is_closed else "public")


class Agent(_Networked, kw_only=True):
    timeout_sec: float | None = None
    user: str | int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.allowed_hosts is not None and self.network_mode is None:
            raise ValueError('`allowed_hosts` needs network_mode = "allowlist"')


class Verifier(Agent, kw_only=True):
    env: dict[str, str] = {}
    collect: list[Collect] = []
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.environment_mode == "shared" and self.environment:
            raise ValueError('environment_mode = "shared" cannot have an `environment` of its own')

    @property
    def mode(self) -> str | None:
        return self.environment_mode or ("separate" if self.environment else None)


class Artifact(_TomlTable, kw_only=True):
    source: str
    destination: str | None = None
    exclude: list[str] = []
    service: Service = "main"

    def __post_init__(self) -> None:
        place = self.destination
        if place and (re.search(r"^/|\\", place) or re.fullmatch(r"[./]+|manifest\.json/*", place)):
            raise ValueError("`destination` must be a relative path with forward slashes, other than manifest.json")
        if self.service.strip() != "main" and not re.match(r"/|[A-Za-z]:[/\\]", self.source):
            raise ValueError("The `source` in another `service` must be an absolute path")


class TaskStep(_TomlTable, kw_only=True):
    name: str
    agent: Agent = field(default_factory=Agent)
    verifier: Verifier = field(default_factory=Verifier)
    artifacts: list[str | Artifact] = []
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None

    def __post_init__(self) -> None:
        if (
            not self.name.strip()
            or re.search(r"[/\\\x00-\x1f\x7f]", self.name)
            or any(portability_warnings([self.name]))
        ):
            raise ValueError("A step's `name` must be a folder name that every system can hold")


class Author(_TomlTable, kw_only=True):
    name: str
    email: str | None = None


class Package(_TomlTable, kw_only=True):
    name: str
    version: Annotated[str, Meta(min_length=1)] | None = None
    description: str = ""
    authors: list[Author] = []
    keywords: list[str] = []

    def __post_init__(self) -> None:
        if ".." in self.name or not re.fullmatch(r"[^\W_][\w.-]*/[^\W_][\w.-]*", self.name, re.ASCII):
            raise ValueError("`name` must have the form org/name, in letters, digits, `.`, `_` and `-`")


class Solution(_TomlTable, kw_only=True):
    env: dict[str, str] = {}


class TaskToml(_TomlTable, kw_only=True):
    schema_version: str | None = None
    version: Any = None
    source: str | None = None
    task: Package | None = None
    metadata: dict[str, Any] = {}
    agent: Agent = field(default_factory=Agent)
    verifier: Verifier = field(default_factory=Verifier)
    environment: Environment = field(default_factory=Environment)
    solution: Solution = field(default_factory=Solution)
    steps: list[TaskStep] = []
    multi_step_reward_strategy: Literal["mean", "final"] | None = None
    artifacts: list[str | Artifact] = []

    def __post_init__(self) -> None:
        if self.schema_version is None and not isinstance(self.version, str | None):
            raise ValueError("`version` must be text: put it in quotes")
        for artifact in (*self.artifacts, *(each for step in self.steps for each in step.artifacts)):
            paths = [artifact] if isinstance(artifact, str) else [artifact.source, artifact.destination or ""]
            if any(".." in path.split("/") for path in paths):
                raise ValueError("A path in `artifacts` has `..`")
        if len({folded(step.name) for step in self.steps}) < len(self.steps):
            raise ValueError("Two steps have the same `name`")


@remembered_if_small
def parse_task_toml(data: bytes) -> TaskToml:
    """Raises ValueError, with a reason for people."""
    if data.startswith(codecs.BOM_UTF8):
        raise ValueError("It starts with a byte-order mark (BOM), as after saving in Notepad; save it without one")
    if _DEEP_KEY.search(data):
        raise ValueError("A key has more than 32 dotted parts")
    try:
        # Harbor reads it as text, which makes every kind of line ending a newline.
        return msgspec.convert(tomllib.loads(re.sub("\r\n?", "\n", data.decode())), TaskToml, strict=False)
    except UnicodeError:
        raise ValueError("It is not UTF-8; save it as UTF-8, without a byte-order mark") from None
    except RecursionError:
        raise ValueError("It is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"It is not TOML: {error}{_pasted(data.decode(), str(error))}") from None
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace(" - at `$.", ", at `").replace(" | null", "")) from None


def _pasted(text: str, error: str) -> str:
    """Name a character that comes of pasting from a web page. The line is not quoted, as it may hold a secret."""
    if not (place := re.search(r"line (\d+), column (\d+)", error)):
        return ""
    line = re.split("\r\n?|\n", text)[int(place[1]) - 1]
    found = line[int(place[2]) - 1 :][:1]
    if found == "`":
        return ", where there is a backtick, as of a Markdown fence"
    return "" if found.isascii() else f", where there is a {unicodedata.name(found, 'stray character').lower()}"


def _megabytes(name: str, text: str) -> int:
    size = text.strip().upper()
    try:
        return math.trunc(float(size[:-1]) * _MEGABYTES[size[-1:]])
    except (KeyError, ValueError, OverflowError):
        raise ValueError(f'`{name}` must be a size such as "2G" or "512M"') from None


def _is_host(text: str) -> bool:
    host = text.strip().lower().rstrip(".")
    try:
        return bool(re.fullmatch(rf"(\*\.)?{_LABEL}(\.{_LABEL})*", host) or ipaddress.ip_network(host))
    except ValueError:
        return False
