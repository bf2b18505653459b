"""Users' text, made safe for a page: no secret, and no character that hides or reorders others."""

import re
import unicodedata
from collections.abc import Callable

from markupsafe import Markup

from bundlekit._report.text import printable

_LONGEST = 2000


class Plain:
    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact

    def text(self, text: str) -> str:
        text = self._redact(text)
        if text.isprintable():
            return text
        return "".join(char if unicodedata.category(char) == "Zs" else printable(char) for char in text)

    def texts(self, texts: list[str]) -> list[str]:
        """One look at them all is much quicker than one at each."""
        joined = " ".join(texts)
        return texts if self.text(joined) == joined else list(map(self.text, texts))

    def value(self, value: object) -> object:
        """What a template prints. Escaping comes after this."""
        return self.text(value) if isinstance(value, str) and not isinstance(value, Markup) else value

    def short(self, text: str, longest: int = _LONGEST) -> str:
        """On one line. It is cut last, since half a secret could no longer be recognised."""
        line = " ".join(self._redact(text).split())
        return line if len(line) <= longest else line[:longest] + "…"

    def prose(self, text: str) -> Markup:
        """A message, with what it puts in backticks set as code."""
        pieces = re.split(r"`([^`]+)`", self.text(text))
        return Markup().join(
            Markup("<code>{}</code>").format(piece) if place % 2 else piece for place, piece in enumerate(pieces)
        )
