"""Copies that a tool has wrapped or cut up."""

import html
from collections.abc import Callable
from random import Random

from benchmarks.planting import copies
from benchmarks.planting.copies import Chance
from benchmarks.planting.sources import Source

CHUNK = 1000

_AUTHORS = ("Ann Lee", "bo", "José María de Sá", "renovate[bot]")
_LEVELS = ("INFO", "INFO", "DEBUG", "WARN")
_PREFIXES: tuple[Callable[[str, int, Random], str], ...] = (
    lambda path, line, rng: f"{path}:{line}:",
    lambda path, line, rng: f"./{path}:",
    lambda path, line, rng: "{0}{1}{2}{1}".format(path, rng.choice(":---"), line),
    lambda path, line, rng: (
        f"{rng.getrandbits(32):08x} ({rng.choices(_AUTHORS, (20, 9, 9, 1))[0]:16} "
        f"2024-{rng.randint(1, 12):02}-17 09:{rng.randrange(60):02}:41 {rng.choice('+-')}0200 {line:4}) "
    ),
    lambda path, line, rng: f"2025-02-03T10:00:{line % 60:02}.{rng.randrange(1000)}Z {rng.choice(_LEVELS)} ",
    lambda path, line, rng: f"[10:00:{line % 60:02}] [{rng.choice(_LEVELS).lower()}] build: ",
    lambda path, line, rng: "web_1  | ",
    lambda path, line, rng: f"L{line}: ",
    lambda path, line, rng: f"{line}#{rng.getrandbits(12):03x}|",
    lambda path, line, rng: "REM ",
)


def prefixed(source: Source, chance: Chance) -> str:
    prefix = chance.rng.choice(_PREFIXES)
    lines = enumerate(source.text.split("\n"), 1)
    text = "\n".join(prefix(source.path, number, chance.rng) + line for number, line in lines)
    return chance.rng.choice([text, chance.inside(text, 2000, 8000), copies.as_chat(Source(source.path, text), chance)])


def highlighted(source: Source, chance: Chance) -> str:
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import get_lexer_for_filename

    numbers, has_styles = chance.rng.choice([False, "inline", "table"]), chance.rng.random() < 0.5
    formatter = HtmlFormatter(linenos=numbers, noclasses=has_styles, lineanchors="L", full=True)
    return str(highlight(source.text, get_lexer_for_filename(source.path), formatter))


def escaped(source: Source, chance: Chance) -> str:
    return f"<html><body><pre>{html.escape(source.text)}</pre></body></html>"


def in_chunks(source: Source, chance: Chance) -> list[str]:
    return [source.text[start : start + CHUNK] for start in range(0, len(source.text), CHUNK)]
