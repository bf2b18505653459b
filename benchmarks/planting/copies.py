"""The ways in which a file turns up in a corpus. Each gives None for a file that it does not apply to."""

import difflib
import json
import random
import re
import string
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.planting.sources import ORDINARY_WORDS, WORD, Source, words_in

FUNCTION_LINES = range(30, 51)
PARAGRAPH_WORDS = 20


@dataclass(frozen=True)
class Chance:
    """The random choices of one kind of copy, and the unrelated text that it may draw on."""

    rng: random.Random
    filler: str
    licence: str

    def unrelated(self, least: int, most: int) -> str:
        size = self.rng.randint(least, most)
        start = self.rng.randrange(len(self.filler) - size)
        return self.filler[start : start + size]

    def inside(self, text: str, least: int, most: int) -> str:
        host = self.unrelated(least, most).split("\n")
        host.insert(self.rng.randrange(len(host)), text)
        return "\n".join(host)

    def name(self) -> str:
        return "".join(self.rng.choices(string.ascii_lowercase, k=self.rng.randint(5, 10)))


def exact(source: Source, chance: Chance) -> str:
    return source.text


def reformatted(source: Source, chance: Chance) -> str:
    indented = re.sub(r"(?m)^ +", lambda spaces: "\t" * (len(spaces[0]) // 2), source.text)
    return "\ufeff" + indented.translate(str.maketrans("'\"", "\"'")).replace("\n", "\r\n")


def with_licence(source: Source, chance: Chance) -> str:
    return textwrap.indent(chance.licence, "# " if source.path.endswith((".py", ".rb")) else "// ") + "\n" + source.text


def embedded(source: Source, chance: Chance) -> str:
    return chance.inside(source.text, 40_000, 120_000)


def as_diff(source: Source, chance: Chance) -> str:
    return unified_diff("other.txt", "", chance.unrelated(500, 5000)) + unified_diff(source.path, "", source.text)


def as_chat(source: Source, chance: Chance) -> str:
    messages = [
        {"role": "user", "content": chance.unrelated(500, 5000)},
        {"role": "assistant", "tool_calls": [{"name": "read", "arguments": json.dumps({"path": source.path})}]},
        {"role": "tool", "content": source.text},
        {"role": "assistant", "content": chance.unrelated(500, 5000)},
    ]
    return json.dumps(messages)


def as_numbered_chat(source: Source, chance: Chance) -> str:
    numbered = "\n".join(f"{number:6}\t{line}" for number, line in enumerate(source.text.split("\n"), 1))
    return as_chat(Source(source.path, numbered), chance)


def rewrapped(source: Source, chance: Chance) -> str:
    width = chance.rng.randint(40, 120)
    paragraphs = (
        textwrap.fill(" ".join(each.split()), width, break_long_words=False) for each in source.text.split("\n\n")
    )
    return chance.inside("\n\n".join(paragraphs), 5000, 20_000)


def edited(share: float, source: Source, chance: Chance) -> str:
    lines = source.text.split("\n")
    worded = [number for number, line in enumerate(lines) if WORD.search(line)]
    for number in chance.rng.sample(worded, max(1, round(share * len(worded)))):
        line = lines[number]
        word = chance.rng.choice(list(WORD.finditer(line)))
        one_word_changed = line[: word.start()] + chance.name() + line[word.end() :]
        lines[number] = chance.rng.choice([one_word_changed, chance.unrelated(20, 80).replace("\n", " "), ""])
    return "\n".join(lines)


def one_function(source: Source, chance: Chance) -> str | None:
    functions = [function for function in source.functions() if function.count("\n") + 1 in FUNCTION_LINES]
    return chance.inside(chance.rng.choice(functions), 5000, 20_000) if functions else None


def without_comments(source: Source, chance: Chance) -> str | None:
    code = source.tokens.sub(lambda token: "" if token["comment"] else token[0], source.text)
    return code if ORDINARY_WORDS <= words_in(code) < source.words else None


def renamed(source: Source, chance: Chance) -> str:
    names: dict[str, str] = defaultdict(chance.name, {word: word for word in source.keywords})
    return source.tokens.sub(lambda token: names[token[0]] if token["name"] else token[0], source.text)


def reworded(source: Source, chance: Chance) -> str:
    """One word in five becomes another of the text: every fifth, or as many at random."""
    words = source.text.split()
    places = range(len(words))
    for place in chance.rng.choice([places[chance.rng.randrange(5) :: 5], chance.rng.sample(places, len(words) // 5)]):
        words[place] = chance.rng.choice([word for word in words if word != words[place]])
    return chance.rng.choice([" ".join(words), chance.inside(" ".join(words), 40_000, 120_000)])


def prose_of(sources: Sequence[Source]) -> list[Source]:
    """Each file's longer comments and docstrings, as a text of its own. Packages ship too few pages of prose."""
    pages = []
    for source in sources:
        comments = (token["comment"] or "" for token in source.tokens.finditer(source.text))
        paragraphs = [
            re.sub(r"(?m)^[\s/*#\"]+|[/*\"]+$", "", comment)
            for comment in comments
            if words_in(comment) >= PARAGRAPH_WORDS and not re.search("(?i)licen[cs]e|copyright", comment)
        ]
        pages.append(Source(f"{source.path}.md", "\n\n".join(paragraphs) + "\n"))
    return list({page.text: page for page in pages}.values())


def unified_diff(path: str, before: str, after: str) -> str:
    old, new = (re.findall(r".*\n|.+", text) for text in (before, after))
    lines = difflib.unified_diff(old, new, f"a/{path}" if before else "/dev/null", f"b/{path}")
    body = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    return f"diff --git a/{path} b/{path}\n{body}"
