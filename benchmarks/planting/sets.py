"""The packages that thresholds are tuned on, those that are held out, and their planted inputs."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.data.apps import Snapshot
from benchmarks.data.cache import cached
from benchmarks.data.packages import EARLIER_HELD_OUT, EARLIER_REPOS, HELD_OUT, REPOS, Package
from benchmarks.planting.sources import application_sources, distinct_sources
from benchmarks.planting.trials import (
    DISGUISES,
    KINDS,
    gather_unrelated,
    plant_builds,
    plant_copies,
    plant_instructions,
    plant_patches,
)


@dataclass(frozen=True)
class PackageSet:
    name: str
    packages: Sequence[Package]
    earlier: Sequence[Package]

    def trials(self) -> Path:
        return _planted(self.name, repr(self), self._plant)

    def _plant(self, folder: Path) -> None:
        later, code = {package.name: package for package in self.packages}, distinct_sources(self.packages)
        plant_copies(folder, code, KINDS)
        plant_builds(folder, self.packages)
        plant_instructions(folder, code)
        plant_patches(folder, [(package, later[package.name]) for package in self.earlier])
        gather_unrelated(folder, self.packages)


def application_trials(apps: Sequence[Snapshot]) -> Path:
    def plant(folder: Path) -> None:
        plant_copies(folder, [application_sources(app.folder()) for app in apps], DISGUISES)

    return _planted("applications", repr([app.slug for app in apps]), plant)


def _planted(name: str, inputs: str, plant: Callable[[Path], None]) -> Path:
    """Cached under a digest of the inputs and of the code that plants them, so that it is never stale."""
    recipe = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return cached(f"planted/{name}-{hashlib.sha256(recipe + inputs.encode()).hexdigest()[:12]}", plant)


TUNING = PackageSet("tuning", REPOS, EARLIER_REPOS)
HELD_OUT_SET = PackageSet("held-out", HELD_OUT, EARLIER_HELD_OUT)
