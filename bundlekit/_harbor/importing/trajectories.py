"""A trial's trajectory files, from wherever the job has them, as one chain of strict ATIF."""

import hashlib
import re
from collections import Counter
from functools import partial
from pathlib import Path

from bundlekit._audit.trials.facts import named_models, same_model
from bundlekit._findings.codes.task import LAYOUT_INVALID
from bundlekit._findings.codes.trials import CLAIM_MISMATCH
from bundlekit._harbor.importing.outputs import Draft
from bundlekit._harbor.importing.remarks import Remark
from bundlekit._task.trials.atif import Json, Mender, encode_trajectory, file_name, parse_leniently, set_aside
from bundlekit._task.trials.trajectory import TRAJECTORY

NEXT = "continued_trajectory_ref"

_FOLDERS = ("agent", "artifacts", "artifacts/logs/agent", "artifacts/logs/artifacts")
_CONTINUATION = re.compile(r"trajectory\.cont-([0-9]{1,9})\.json")
_SUBAGENT = re.compile(r"trajectory\.(?!cont-|main\.)[A-Za-z0-9._-]{1,150}\.json")
_MENDED = "Nothing need be done: what Harbor's ATIF refuses was moved to `extra`, or kept as text."


def add_trajectories(draft: Draft) -> str | None:
    """Returns the model that ran, if the trajectory names one."""
    chain: list[Json] = []
    stages = draft.trial.stages()
    for position, stage in enumerate(stages, 1):
        if folder := next((stage / name for name in _FOLDERS if _has_trajectory(stage / name)), None):
            own, subagents = _read_folder(draft, folder)
            if chain and own:
                _mark_repeated(chain[-1], own[0])
            chain += own
            prefix = f"trajectory.step-{position}-" if len(stages) > 1 else "trajectory."
            renamed = {name: prefix + name.removeprefix("trajectory.") for name in subagents}
            for document in (*own, *subagents.values()):
                _follow_renaming(document, renamed)
            draft.files |= {renamed[name]: _encoded(draft, document) for name, document in subagents.items()}
    if not chain:
        return None
    model = _model(draft, chain)
    names = [TRAJECTORY, *(f"trajectory.cont-{number}.json" for number in range(1, len(chain) + 1))]
    for document, name, following in zip(chain, names, names[1:], strict=False):
        # The last keeps a reference only if its continuation is lost, which `lint` then reports.
        if document is not chain[-1] or document.get(NEXT):
            document[NEXT] = following
        draft.files[name] = _encoded(draft, document)
    return model


def _has_trajectory(folder: Path) -> bool:
    return (folder / TRAJECTORY).is_symlink() or (folder / TRAJECTORY).is_file()


def _encoded(draft: Draft, document: Json) -> bytes:
    return draft.scrub(encode_trajectory(document))


def _read_folder(draft: Draft, folder: Path) -> tuple[list[Json], dict[str, Json]]:
    """The chain, and each subagent's trajectory by its file's name."""
    names = sorted(path.name for path in folder.glob("trajectory.*.json"))
    numbered = {int(found[1]): name for name in names if (found := _CONTINUATION.fullmatch(name))}
    chain: dict[str, Json] = {}
    name = TRAJECTORY
    while name and (document := _read(draft, folder / name)):
        chain[name] = document
        if (name := file_name(document.get(NEXT, ""))) in chain:
            name = document[NEXT] = ""
        if not name:
            document.pop(NEXT, None)
            name = next((each for _, each in sorted(numbered.items()) if each not in chain), "")
    others = {name: _read(draft, folder / name) for name in names if name not in chain and _SUBAGENT.fullmatch(name)}
    return list(chain.values()), {name: document for name, document in others.items() if document}


def _read(draft: Draft, path: Path) -> Json | None:
    if "\0" in path.name or (data := draft.read(path)) is None:
        return None
    record = draft.trial.record
    mender = Mender(record.agent, record.agent_version or "unknown", partial(_keep_media, draft, path.parent))
    try:
        document = mender.trajectory(parse_leniently(data))
        encode_trajectory(document)
    except (ValueError, RecursionError) as error:
        draft.left_out(path.name, str(error) if isinstance(error, ValueError) else "It is nested too deeply")
        return None
    draft.remarks += [Remark(LAYOUT_INVALID, trouble, _MENDED) for trouble in mender.troubles]
    return document


def _keep_media(draft: Draft, folder: Path, path: str) -> str | None:
    if path.startswith(("http://", "https://")):
        return path
    places = (path.removeprefix("/logs/agent/"), f"images/{file_name(path)}")
    if "\0" in path or not (data := draft.read(folder / places[0]) or draft.read(folder / places[1])):
        return None
    suffix = re.search(r"\.[A-Za-z0-9]{1,5}$|$", path)
    name = f"media/{hashlib.sha256(data).hexdigest()[:16]}{suffix[0] if suffix else ''}"
    draft.files[name] = data
    return name


def _mark_repeated(earlier: Json, later: Json) -> None:
    """An agent that resumes its session in the next step writes the earlier turns again."""

    def gist(steps: list[Json]) -> list[object]:
        return [[step.get(key) for key in ("source", "message", "tool_calls", "timestamp")] for step in steps]

    repeated = later["steps"][: len(earlier["steps"])]
    if gist(repeated) == gist(earlier["steps"]):
        for step in repeated:
            step["is_copied_context"] = True


def _follow_renaming(document: Json, names: dict[str, str]) -> None:
    for step in document["steps"]:
        for result in step.get("observation", {}).get("results", ()):
            for reference in result.get("subagent_trajectory_ref", ()):
                if reference.get("trajectory_path") in names:
                    reference["trajectory_path"] = names[reference["trajectory_path"]]


def _model(draft: Draft, chain: list[Json]) -> str | None:
    """Harbor knows the name that was asked for, which may be an alias. Each turn names the model that answered."""
    turns = (step for each in chain for step in each["steps"] if not step.get("is_copied_context"))
    counts = Counter(step.get("model_name", "") for step in turns)
    answered = named_models([name for name, _ in counts.most_common()])
    names = answered or named_models([each["agent"].get("model_name", "") for each in chain])
    asked = draft.trial.record.model
    if not names:
        return None
    model = asked if any(same_model(name, asked) for name in names) else names[0]
    for agent in (each["agent"] for each in chain) if answered else ():
        if any(not same_model(name, model) for name in named_models([agent.get("model_name", "")])):
            set_aside(agent, "model_name")
            agent["model_name"] = model
    if model != asked and named_models([asked]):
        message = f"Harbor asked for the model {asked[:100]!r}, but the trajectory names {model[:100]!r}, which counts"
        draft.remarks.append(Remark(CLAIM_MISMATCH, message, "Check that the first is an alias of the second."))
    return model
