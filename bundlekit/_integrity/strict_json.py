"""JSON that every parser reads in the same way, as a signed document must be."""

import json
import math
from collections import Counter
from typing import Any

from bundlekit._util.limits import Limits, enforce, past


def parse_strictly(document: bytes | str, limits: Limits, path: str) -> Any:
    """Raises ValueError, with a reason for people, or a Refusal for a limit. Bytes may start with a BOM."""
    try:
        value = json.loads(
            document, object_pairs_hook=_without_duplicates, parse_constant=_no_constant, parse_int=_integer
        )
        enforce(limits, "max_json_depth", _depth(value), path)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except RecursionError:
        raise past(limits, "max_json_depth", path) from None
    except json.JSONDecodeError as error:
        raise ValueError(_syntax_fault(error)) from None
    except UnicodeError:
        raise ValueError("It is not valid Unicode text; save it as UTF-8") from None
    return value


def _syntax_fault(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return "It is empty"
    if error.doc.startswith("\ufeff"):
        return "It starts with a byte-order mark (BOM), as after saving in Notepad"
    near = " ".join(error.doc[max(0, error.pos - 20) : error.pos + 20].split())
    place = f"line {error.lineno}, column {error.colno}, near {near!r}"
    return f"It is not JSON, which has no comments or trailing commas: {error.msg.removesuffix(' at')} at {place}"


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"The key {key!r} is there twice, and parsers disagree on which one counts")
    return value


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def _integer(digits: str) -> int:
    if math.isinf(float(digits)):
        raise ValueError(f"The number {digits[:20]}... is too large for most parsers; write it as a string")
    return int(digits)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth
