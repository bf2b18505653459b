"""Telling common code from an application's own by a corpus document's text."""

import re

from bundlekit._core.sections.overlap import Common

HEAD_SIZE = 4096

_GENERATED = re.compile(rb"(?i)@generated|code generated .{0,80}do not edit")


def common_by_text(head: bytes) -> Common | None:
    """`head` is the first HEAD_SIZE bytes of a document. None for what may be an application's own code."""
    return "generated" if _GENERATED.search(head) else None
