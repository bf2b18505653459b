"""trial.json: which Harbor trial a folder was imported from, and how that trial ended."""

from typing import Literal

import msgspec

TRIAL_RECORD = "trial.json"
TRIAL_FORMAT = "bundlekit.trial/1"


class TrialRecord(msgspec.Struct, frozen=True, kw_only=True):
    """`name` and `id` are Harbor's. `rewards` has all that Harbor's verifier gave, and `exception` is a type's name.

    It holds no digest of the task, which would tell of withheld parts: run.json binds the trial.
    """

    format: Literal["bundlekit.trial/1"]
    name: str
    id: str | None
    task: str
    agent: str
    agent_version: str | None
    model: str
    model_provider: str | None
    started_at: str | None
    finished: bool
    exception: str | None
    rewards: dict[str, float]

    @property
    def is_anonymous(self) -> bool:
        """Its result has no id and no time, so only what it did tells it from a namesake."""
        return self.finished and not (self.id or self.started_at)

    @property
    def _ending(self) -> tuple[object, ...]:
        return self.agent, self.rewards, self.exception

    def is_of_same_trial(self, other: "TrialRecord") -> bool:
        """A trial gets its id when it ends. Names alone can recur in another job."""
        if not (self.finished and other.finished):
            return self.name == other.name
        if self.is_anonymous and self._ending != other._ending:
            return False
        return (self.name, self.id, self.started_at) == (other.name, other.id, other.started_at)
