"""`functools.cached_property` as it is from Python 3.12 on."""

import functools
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING

__all__ = ["cached_property"]

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        """Without 3.11's one lock for all instances, which hangs a process that was forked while a thread held it."""

        def __init__(self, func):
            super().__init__(func)
            self.lock = nullcontext()
