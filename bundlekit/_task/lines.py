"""Files of one JSON value a line."""

import codecs
from collections.abc import Iterator
from functools import partial

from bundlekit._findings.delivery_codes import LIMIT_EXCEEDED
from bundlekit._findings.errors import Refusal
from bundlekit._task.task import Task
from bundlekit._util.limits import Limits


def json_lines(task: Task, path: str) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, with its number. Only LF ends one: U+2028 may stand in a string."""
    with task.snapshot.open(path) as file:
        for number, line in enumerate(iter(partial(file.readline, task.limits.max_line_size + 1), b""), 1):
            enforce_record_size(task.limits, len(line) - line.endswith(b"\n"), path)
            if content := line.removeprefix(codecs.BOM_UTF8).strip():
                yield number, content


def enforce_record_size(limits: Limits, size: int, path: str) -> None:
    """A trajectory, like a line that holds a whole conversation, is parsed in one piece."""
    if size > limits.max_line_size:
        message = f"Past the limit of {limits.max_line_size:,} bytes in one trajectory or line (--max-line-size)."
        raise Refusal(LIMIT_EXCEEDED.at(path, message, "If you expect this much, raise it with --max-line-size."))
