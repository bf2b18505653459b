"""Parse a Dockerfile into stages of instructions, and name the lines that Docker would refuse."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import msgspec

from bundlekit._util.caching import remembered_if_small

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?([-+])([^${}]*))?\})")
_ASSIGNMENT = re.compile(r"""(?<!\S)(\w+)=("[^"]*"|'[^']*'|\S*)""")
_WORD = re.compile(r"""(?:\d*+<<-?\s*+)?(?:"(?:\\.|[^"\\])*+"?|'[^']*+'?|\\.|[^\s"'])++""")
_HEREDOC = re.compile(r"\d*<<(-?)\s*+([^<]+)")
_BACKTICK = re.compile(r"(?i)(?: # (?:syntax|check) =.*\n){0,2} # escape = `".replace(" ", r"[^\S\n]*+"))
# A full version, a distribution's dated release, a date, a Windows build or a commit.
_FIXED_TAG = re.compile(
    r"v?\d+\.\d+\.\d|\d\d\.(?:04|10)\b|.*(?:20\d\d-?[01]\d-?[0-3]\d|\b(?=[a-f]*\d)[0-9a-f]{7,64}\b)"
)
# Values that quote each other can double on every line.
_LONGEST_VALUE = 1024
_MOST_VARIABLES = 256
_FLAG = re.compile(r"""--([\w-]++)=?((?:"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?|\\.|\S)*+)\s*+""", re.ASCII)
# Another front end has instructions of its own.
_OTHER_SYNTAX = re.compile(r"(?:#.*\n){0,2}#[ \t]*syntax[ \t]*=(?!.*docker/dockerfile)", re.IGNORECASE)
_FLAGS = {
    "FROM": {"platform"},
    "RUN": {"mount", "network", "security", "device"},
    "COPY": {"from", "chown", "chmod", "link", "parents", "exclude"},
    "ADD": {"chown", "chmod", "link", "exclude", "keep-git-dir", "checksum", "unpack"},
}
_KEYWORDS = {*_FLAGS, "ARG", "CMD", "ENTRYPOINT", "ENV", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "ONBUILD"}
_KEYWORDS |= {"SHELL", "STOPSIGNAL", "USER", "VOLUME", "WORKDIR"}


@dataclass(frozen=True)
class Instruction:
    """`arguments` follow the flags. `variables` and `workdir` are those in force."""

    line: int
    keyword: str
    flags: list[tuple[str, str]]
    arguments: str
    heredocs: list[tuple[str, str]]
    """The end marker and the body of each."""
    variables: dict[str, str] = field(default_factory=dict)
    workdir: str = "/"

    def flag(self, name: str) -> list[str]:
        return [expanded(value, self.variables) for key, value in self.flags if key == name]

    def exec_form(self) -> list[str] | None:
        try:
            return msgspec.json.decode(self.arguments, type=list[str]) or None
        except msgspec.DecodeError:
            return None

    def words(self) -> list[str]:
        words = self.exec_form() or [re.sub(r"""\\( )|["']""", r"\1", word) for word in _WORD.findall(self.arguments)]
        return [expanded(word, self.variables) for word in words]

    def mounts(self) -> list[dict[str, str]]:
        unquoted = (re.sub(r"[\"'\\]", "", mount) for mount in self.flag("mount"))
        options = ([option.partition("=") for option in mount.split(",")] for mount in unquoted)
        return [{key.lower(): value for key, _, value in mount} for mount in options]

    def origins(self) -> list[str]:
        """The stages and images that it takes files from."""
        return [*self.flag("from"), *(mount["from"] for mount in self.mounts() if mount.get("from"))]


@dataclass
class Stage:
    parent: int | None
    """The earlier stage that it starts from, if it starts from no image."""
    image: str | None = None
    """The one that it starts from, perhaps by way of its parents."""
    variables: dict[str, str] = field(default_factory=dict)
    workdir: str | None = None
    instructions: list[Instruction] = field(default_factory=list)


@dataclass
class Dockerfile:
    stages: list[Stage] = field(default_factory=list)
    names: dict[str, int] = field(default_factory=dict)
    """The index of each stage, by its name and by its number."""
    images: list[str] = field(default_factory=list)
    """Those that it pulls: neither `scratch` nor its own stages."""
    faults: list[tuple[int, str]] = field(default_factory=list)
    """Each line that Docker would refuse, and why."""

    @property
    def base(self) -> str | None:
        image = self.stages[-1].image if self.stages else None
        return None if image == "scratch" else image

    @property
    def workdir(self) -> str | None:
        workdir = self.stages[-1].workdir if self.stages else None
        return None if "$" in (workdir or "") else workdir


@remembered_if_small
def parse_dockerfile(data: bytes) -> Dockerfile:
    text, parsed = data.decode("utf-8-sig", "replace"), Dockerfile()
    stage = preamble = Stage(None)
    images = []
    for instruction in _instructions(text, parsed.faults):
        keyword, rest = instruction.keyword, instruction.arguments
        if fault := _fault(instruction, has_stage=bool(parsed.stages)):
            parsed.faults.append((instruction.line, fault))
        if keyword == "FROM" and (words := rest.split()):
            image = expanded(words[0], preamble.variables)
            parent = parsed.names.get(image.lower())
            stage = Stage(None, image)
            if parent is not None:
                stage = replace(parsed.stages[parent], parent=parent, instructions=[])
            elif _names_a_base(words):
                images.append(image)
            parsed.names |= dict.fromkeys([str(len(parsed.stages)), *map(str.lower, words[2:3])], len(parsed.stages))
            parsed.stages.append(stage)
            continue
        if keyword in ("ARG", "ENV"):
            values = {name: expanded(value, stage.variables) for name, value in assignments(instruction)}
            if keyword == "ARG":
                values |= {name: preamble.variables[name] for name in rest.split() if name in preamble.variables}
            stage.variables = dict(list((stage.variables | values).items())[-_MOST_VARIABLES:])
        elif keyword == "WORKDIR" and rest:
            stage.workdir = absolute(stage.workdir or "/", expanded(rest, stage.variables))[:_LONGEST_VALUE]
        instruction = replace(instruction, variables=stage.variables, workdir=stage.workdir or "/")
        stage.instructions.append(instruction)
        origins = (expanded(origin, preamble.variables) for origin in instruction.origins())
        images += [origin for origin in origins if origin.lower() not in parsed.names]
    parsed.images = [image for image in dict.fromkeys(images) if image != "scratch"]
    if _OTHER_SYNTAX.match(text):
        parsed.faults.clear()
    return parsed


def absolute(folder: str, path: str) -> str:
    return "/" + posixpath.normpath(posixpath.join(folder, path)).lstrip("/")


def is_pinned(image: str) -> bool:
    """Whether the reference has a digest or a tag of one release, unlike `latest`, `20` or `3.12-slim`."""
    if re.search(r"@sha(?:256|512):[0-9a-f]{64,128}$", image):
        return True
    tag = image.rpartition("/")[2].partition(":")[2]
    return "$" not in image and bool(_FIXED_TAG.match(tag[:128]))


def assignments(instruction: Instruction) -> list[tuple[str, str]]:
    """The names and values of an ARG or ENV. ENV has an older form too, `ENV NAME value`."""
    older = re.fullmatch(r"(\w+)\s+(.*)", instruction.arguments) if instruction.keyword == "ENV" else None
    return [(older[1], older[2])] if older else _ASSIGNMENT.findall(instruction.arguments)


def _names_a_base(words: list[str]) -> bool:
    return len(words) == 1 or (len(words) == 3 and words[1].upper() == "AS")


def _fault(instruction: Instruction, *, has_stage: bool) -> str | None:
    keyword, words = instruction.keyword, instruction.arguments.split()
    if keyword not in _KEYWORDS:
        return "it starts with no instruction that Docker knows"
    if not has_stage and keyword not in ("FROM", "ARG"):
        return f"{keyword} comes before the first FROM"
    if keyword in _FLAGS and any(name not in _FLAGS[keyword] for name, _ in instruction.flags):
        return f"{keyword} has a flag that Docker does not know"
    if keyword == "FROM" and not _names_a_base(words):
        return "FROM takes an image, and then only AS and a name"
    if keyword in ("COPY", "ADD") and len(instruction.exec_form() or words) < 2:
        return f"{keyword} needs a source and a destination"
    if keyword == "ENV" and len(words) == 1 and "=" not in words[0]:
        return "ENV needs a name and a value"
    if not words and keyword not in ("RUN", "CMD", "ENTRYPOINT"):
        return f"{keyword} needs an argument"
    return None


def _instructions(text: str, faults: list[tuple[int, str]]) -> Iterator[Instruction]:
    escape = "`" if _BACKTICK.match(text) else "\\"
    every = [line.rstrip("\r") for line in text.split("\n")]
    lines, last_places = enumerate(every, 1), {line.lstrip("\t"): place for place, line in enumerate(every, 1)}
    for first, line in lines:
        if _is_blank(line):
            continue
        parts = [line.rstrip(" \t")]
        while parts[-1].endswith(escape) and not parts[-1].endswith(2 * escape):
            parts[-1] = parts[-1][:-1]
            parts.append(next((more.rstrip(" \t") for _, more in lines if not _is_blank(more)), ""))
        keyword, rest, *_ = (*"".join(parts).split(None, 1), "", "")
        keyword, flags, end = keyword.upper(), [], 0
        while flag := _FLAG.match(rest, end):
            flags.append((flag[1], flag[2]))
            end = flag.end()
        heredocs = []
        if keyword in ("RUN", "COPY", "ADD", "ONBUILD") and "<<" in rest:
            # A `<<` inside quotes starts none.
            for opening in filter(None, map(_HEREDOC.fullmatch, _WORD.findall(rest))):
                marker, body = re.sub(r"""["'\\]""", "", opening[2]), []
                if not marker.isidentifier() and last_places.get(marker, 0) <= first:
                    continue  # A shift, as in $((1 << 4)).
                for _, content in lines:
                    if content.lstrip("\t" * len(opening[1])) == marker:
                        break
                    body.append(f"{content}\n")
                else:
                    faults.append((first, "its here-document never ends"))
                heredocs.append((marker, "".join(body)))
        yield Instruction(first, keyword, flags, rest[end:].strip(), heredocs)


def _is_blank(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def expanded(text: str, variables: dict[str, str]) -> str:
    """A Dockerfile's word, without its quotes and with the variables that are known."""
    if "$" not in text:
        return text.strip("\"'")
    return substituted(text[:_LONGEST_VALUE].strip("\"'"), variables, _LONGEST_VALUE)[:_LONGEST_VALUE]


def substituted(text: str, variables: dict[str, str], longest: int | None = None) -> str:
    def value(match: re.Match[str]) -> str:
        known = variables.get(match[1] or match[2])
        if match[3] == "+":
            return match[4] if known else ""
        if match[3] == "-":
            return known or match[4]
        return match[0] if known is None else known

    return _VARIABLE.sub(lambda match: value(match)[:longest], text)
