"""The buyer's policy: reading it, and holding a bundle to it."""

from bundlekit._policy.policy import Policy
from bundlekit._policy.reading import read_policy

__all__ = ["Policy", "read_policy"]
