"""Remember what was made of a small document."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_SMALL = 64 << 10


def remembered_if_small(parse: Callable[Concatenate[bytes, P], R]) -> Callable[Concatenate[bytes, P], R]:
    """Several steps parse one task's documents, and a pack's tasks often share them. Do not change a result."""
    remembering: Callable[..., R] = lru_cache(8)(parse)

    @wraps(parse)
    def parsed(document: bytes, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return (remembering if len(document) <= _SMALL else parse)(document, *args, **kwargs)

    return parsed
