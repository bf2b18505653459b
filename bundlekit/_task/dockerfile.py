"""What a Dockerfile says about its base images and its working folder."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?([-+])([^${}]*))?\})")
_ASSIGNMENT = re.compile(r"""(?<!\S)(\w+)=("[^"]*"|'[^']*'|\S*)""")
_WORD = re.compile(r"""(?:\d*+<<-?\s*+)?(?:"(?:\\.|[^"\\])*+"?|'[^']*+'?|\\.|[^\s"'])++""")
_HEREDOC = re.compile(r"\d*<<(-?)\s*+([^<]+)")
_BACKTICK = re.compile(r"(?:#[ \t]*(?:syntax|check)[ \t]*=.*\n){0,2}#[ \t]*escape[ \t]*=[ \t]*`", re.IGNORECASE)
# A full version, a distribution's dated release, a date, a Windows build or a commit.
_FIXED_TAG = re.compile(
    r"v?\d+\.\d+\.\d|\d\d\.(?:04|10)\b|.*(?:20\d\d-?[01]\d-?[0-3]\d|\b(?=[a-f]*\d)[0-9a-f]{7,64}\b)"
)
# Values that quote each other can double on every line.
_LONGEST_VALUE = 1024
_MOST_INHERITED = 256


@dataclass(frozen=True)
class Dockerfile:
    """`images` are those that it pulls: neither `scratch` nor its own stages. `workdir` is the last stage's."""

    stages: int
    images: list[str]
    workdir: str | None


def parse_dockerfile(data: bytes) -> Dockerfile:
    arguments: dict[str, str] = {}
    variables = arguments
    named: dict[str, tuple[str | None, dict[str, str]]] = {}
    images, stages, stage, workdir = [], 0, "", None
    for keyword, rest in _instructions(data.decode("utf-8-sig", "replace")):
        words = [word for word in rest.split() if not word.startswith("--")]
        if keyword == "FROM" and words:
            named[stage] = (workdir, variables)
            image = _expanded(words[0], arguments)
            if image.lower() not in named and image != "scratch":
                images.append(image)
            workdir, inherited = named.get(image.lower(), (None, {}))
            variables = dict(islice(inherited.items(), _MOST_INHERITED))
            stages, stage = stages + 1, words[2].lower() if len(words) > 2 else " "
        elif keyword in ("ARG", "ENV"):
            variables.update({name: arguments[name] for name in words if name in arguments and keyword == "ARG"})
            variables.update({name: _expanded(value, variables) for name, value in _assignments(keyword, rest)})
        elif keyword == "WORKDIR" and rest:
            workdir = posixpath.normpath(posixpath.join(workdir or "/", _expanded(rest, variables)))[:_LONGEST_VALUE]
        elif keyword == "COPY" and (source := re.search(r"--from=(\S+)", rest)):
            image = _expanded(source[1], arguments)
            if not (image.lower() in named or image.isdigit() or image == "scratch"):
                images.append(image)
    return Dockerfile(stages, list(dict.fromkeys(images)), None if "$" in (workdir or "") else workdir)


def is_pinned(image: str) -> bool:
    """Whether the reference has a digest or a tag of one release, unlike `latest`, `20` or `3.12-slim`."""
    if re.search(r"@sha(?:256|512):[0-9a-f]{64,128}$", image):
        return True
    tag = image.rpartition("/")[2].partition(":")[2]
    return "$" not in image and bool(_FIXED_TAG.match(tag[:128]))


def _assignments(keyword: str, rest: str) -> list[tuple[str, str]]:
    """ENV has an older form too, `ENV NAME value`."""
    older = re.fullmatch(r"(\w+)\s+(.*)", rest) if keyword == "ENV" else None
    return [(older[1], older[2])] if older else _ASSIGNMENT.findall(rest)


def _instructions(text: str) -> Iterator[tuple[str, str]]:
    escape = "`" if _BACKTICK.match(text) else "\\"
    lines, parts = (line.rstrip("\r") for line in text.split("\n")), []
    for line in map(str.rstrip, lines):
        if not line or line.lstrip().startswith("#"):
            continue
        goes_on = line.endswith(escape) and not line.endswith(2 * escape)
        parts.append(line[:-1] if goes_on else line)
        if goes_on:
            continue
        keyword, rest, *_ = (*"".join(parts).split(None, 1), "", "")
        parts = []
        yield keyword.upper(), rest.strip()
        if keyword.upper() in ("RUN", "COPY", "ADD", "ONBUILD") and "<<" in rest:
            _skip_here_documents(rest, lines)


def _skip_here_documents(command: str, lines: Iterator[str]) -> None:
    """One may hold a line such as Python's `from x import y`. A `<<` inside quotes starts none."""
    for opening in filter(None, map(_HEREDOC.fullmatch, _WORD.findall(command))):
        indent, end = "\t" * len(opening[1]), re.sub(r"""["'\\]""", "", opening[2])
        next((line for line in lines if line.lstrip(indent) == end), None)


def _expanded(text: str, variables: dict[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        known = variables.get(match[1] or match[2])
        if match[3] == "+":
            return match[4] if known else ""
        if match[3] == "-":
            return known or match[4]
        return match[0] if known is None else known

    return _VARIABLE.sub(value, text[:_LONGEST_VALUE].strip("\"'"))[:_LONGEST_VALUE]
