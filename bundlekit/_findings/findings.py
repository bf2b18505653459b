"""What a check found, and the kinds of thing that it can find.

Users' text, made safe for a terminal.
"""

from typing import Literal

import msgspec

Severity = Literal["error", "warning", "note"]


class Finding(msgspec.Struct, frozen=True):
    """One thing that is wrong, or worth knowing. `path` is empty when it concerns the whole bundle."""

    code: str
    severity: Severity
    path: str
    message: str
    hint: str


class Code(msgspec.Struct, frozen=True):
    """A kind of finding. With `incomplete`, it means that something asked for was not checked."""

    code: str
    severity: Severity
    meaning: str
    hint: str
    incomplete: bool = False

    def at(self, path: str, message: str, hint: str | None = None, *, severity: Severity | None = None) -> Finding:
        return Finding(
            self.code, severity or self.severity, encodable(path), encodable(message), encodable(hint or self.hint)
        )


def encodable(text: str) -> str:
    """Spell out the bytes of a file name that is not UTF-8, which JSON could not hold."""
    return text.encode("utf-8", "backslashreplace").decode().replace("\\udc", "\\x") if not text.isascii() else text


def has_error(findings: list[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def printable(text: str) -> str:
    """Spell out control and direction characters, so that a name can neither move the cursor nor fake a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
