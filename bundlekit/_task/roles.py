"""What each part of a task is for."""

from bundlekit._integrity.names import REPO
from bundlekit._report.sections import MatchRole


def role_of(path: str) -> MatchRole:
    """The role of `path` in a predev-task. In any other folder every file is `repo`."""
    if path.startswith(REPO + "/"):
        return "repo"
    match path.split("/"):
        case ["env", "instruction.md"] | ["env", "steps", _, "instruction.md"]:
            return "instruction"
        case ["env", "solution", _, *_] | ["env", "steps", _, "solution", _, *_]:
            return "solution"
        case ["env", "tests", _, *_] | ["env", "steps", _, "tests", _, *_]:
            return "tests"
        case ["trajectories", _, *_]:
            return "trajectory"
    return "other"
