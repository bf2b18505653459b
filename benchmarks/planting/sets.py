"""The packages that thresholds are tuned on, those that are held out, and their planted inputs."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.data.cache import cached
from benchmarks.data.packages import EARLIER_HELD_OUT, EARLIER_REPOS, HELD_OUT, REPOS, Package
from benchmarks.planting.trials import gather_unrelated, plant_copies, plant_patches


@dataclass(frozen=True)
class PackageSet:
    name: str
    packages: Sequence[Package]
    earlier: Sequence[Package]

    def trials(self) -> Path:
        """Cached under a digest of the packages and of the code that plants them, so that it is never stale."""
        recipe = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        return cached(
            f"planted/{self.name}-{hashlib.sha256(recipe + repr(self).encode()).hexdigest()[:12]}", self._plant
        )

    def _plant(self, folder: Path) -> None:
        later = {package.name: package for package in self.packages}
        plant_copies(folder, self.packages)
        plant_patches(folder, [(package, later[package.name]) for package in self.earlier])
        gather_unrelated(folder, self.packages)


TUNING = PackageSet("tuning", REPOS, EARLIER_REPOS)
HELD_OUT_SET = PackageSet("held-out", HELD_OUT, EARLIER_HELD_OUT)
