"""run.json, which binds a run's evidence to the bytes that it ran against."""

import re
from typing import Annotated, Literal

import msgspec

from bundlekit._findings.delivery_codes import PROVENANCE_UNSUPPORTED_VERSION
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.snapshot import Snapshot
from bundlekit._task.task import ENV
from bundlekit._task.task_manifest import Reward

RUN_RECORD = "run.json"
RUN_FORMAT = "bundlekit.run/1"
LOG = "verifier-run.log"
CHANGE = "change.patch"

BOUND_FILES = (CHANGE, "diff.patch", LOG, "ctrf.json", "junit.xml", "trajectory.json")
_PROSE = ("env/README.md", "env/instruction.md")


class Repeat(msgspec.Struct, frozen=True):
    """One execution. `start` is the file-tree hash of the scratch repo just before the grader ran."""

    reward: str | None
    start: str | None = None


class RunRecord(msgspec.Struct, frozen=True, kw_only=True):
    """What a gate or trial ran against. Paths in `inputs` are the bundle's; those in `files` are its own folder's.

    A folder's digest is its file-tree hash, and a file's is its BLAKE3 digest, so that a lost mode changes neither.
    Signing salts the digests that depend on a withheld part.
    `repeats` has every execution; the log is that of the first.
    """

    format: Literal["bundlekit.run/1"]
    ran_on: Literal["host", "container"]
    sandbox: str | None = None
    network: bool | None = None
    cold_cache: bool = False
    inputs: dict[str, str]
    files: dict[str, str]
    reward: Reward
    repeats: Annotated[list[Repeat], msgspec.Meta(min_length=1)]


def require_version(fields: object, ours: str, path: str) -> None:
    """Raises a Refusal if the record at `path` is in another version of the format `ours`."""
    named = str(fields.get("format")) if isinstance(fields, dict) else ""
    if named != ours and re.fullmatch(re.escape(ours.partition("/")[0]) + "/[1-9][0-9]{0,8}", named):
        raise Refusal(PROVENANCE_UNSUPPORTED_VERSION.at(path, f"It is a {named}; this bundlekit reads {ours}."))


def input_digests(snapshot: Snapshot, *, agent_run: bool = False) -> dict[str, str]:
    """The parts of env/ that a run depends on."""
    paths = (f"{ENV}/{name}" for name in snapshot.children(ENV))
    return {path: digest for path in paths if is_input(path, agent_run) and (digest := digest_of(snapshot, path))}


def is_input(path: str, agent_run: bool) -> bool:
    """A gate never reads the instruction, nor an agent the solution."""
    return path not in (("env/README.md", "env/solution") if agent_run else _PROSE)


def file_digests(snapshot: Snapshot, folder: str) -> dict[str, str]:
    return {name: digest for name in BOUND_FILES if (digest := digest_of(snapshot, f"{folder}/{name}"))}


def digest_of(snapshot: Snapshot, path: str) -> str | None:
    if (entry := snapshot.entries.get(path)) and entry.blake3:
        return "blake3:" + entry.blake3.hex()
    return snapshot.tree_hashes.get(path)
