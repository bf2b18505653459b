"""Split a shell script into simple commands, without running it. Every branch counts as taken, once."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from posixpath import basename

from bundlekit._task.dockerfile import substituted

SHELLS = ("sh", "bash", "dash", "zsh", "ash", "source", ".")

_PIECE = r"""\$\((?:[^()]|\([^()]*+\))*+\)|\$\{[^{}]*+\}|`[^`]*+`|'[^']*+'?|"(?:\\.|[^"\\])*+"?|\\."""
_TOKEN = re.compile(
    r"(?:[ \t\r]|\\\r?\n|\#[^\n]*+)++|(?P<redirect>[\d&]?(?:<<<|<<-?|>>|[<>]&|>\||[<>]))"
    rf"|(?P<end>&&|\|\||[;&|\n()])|(?P<word>(?:{_PIECE}|[^\s;&|()<>])++)|.",
    re.DOTALL,
)
_QUOTED = re.compile(r"""\$?'([^']*+)'?|"((?:\\.|[^"\\])*+)"?|\\(.)|((?:[^'"\\$]|\$(?!'))++)""", re.DOTALL)
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_PREFIXES = {"if", "then", "elif", "else", "do", "while", "until", "!", "time", "exec", "command", "nohup"}
_PREFIXES |= {"sudo", "env", "export", "local", "readonly", "timeout", "xargs"}


@dataclass
class Command:
    """A bracket that opens or closes a group is a command too."""

    words: list[str] = field(default_factory=list)
    text: str | None = None
    """Its here-document or here-string."""
    reads: str | None = None
    writes: str | None = None
    appends: bool = False
    is_piped: bool = False
    """Whether the next command reads its output."""

    @property
    def name(self) -> str:
        return basename(self.words[0]) if self.words else ""

    def operands(self, *valued: str) -> list[str]:
        """The arguments that are neither options nor the values of the `valued` options."""
        pairs = zip(self.words, self.words[1:], strict=False)
        return [word for before, word in pairs if not word.startswith("-") and before not in valued]

    def value(self, *options: str) -> str | None:
        for word, after in zip(self.words, [*self.words[1:], ""], strict=False):
            name, equals, value = word.partition("=")
            if name in options:
                return value if equals else after
        return None

    def has(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, word) for word in self.words[1:])


def commands(script: str, variables: dict[str, str]) -> Iterator[Command]:
    """Assignments are made in `variables`. A variable that is not known stays as it is written."""
    line: list[Command] = [Command()]
    heredocs: list[tuple[Command, str]] = []
    position, redirect = 0, ""
    room = 16 * (1024 + len(script) + sum(map(len, variables.values())))
    script += "\n\n"
    while token := _TOKEN.match(script, position):
        position, command = token.end(), line[-1]
        if token["redirect"]:
            redirect = token["redirect"]
        elif token["word"]:
            # Values that quote each other can double on every line.
            room -= sum(len(variables.get(name, "")) for name in re.findall(r"\$\{?(\w+)", token["word"]))
            word = _unquoted(token["word"], variables if room > 0 else {})
            if redirect in ("<<", "<<-"):
                heredocs.append((command, word))
            elif redirect:
                _redirect(command, redirect, word)
            elif word == "{" and not command.words:
                line[-1:] = [Command([word]), command]
            elif command.words or not _is_prefix(word, variables):
                command.words.append(word)
            redirect = ""
        elif end := token["end"]:
            command.is_piped = end == "|"
            if command.name == "for" and command.words[3:]:
                variables[command.words[1]] = "{" + ",".join(command.words[3:]) + "}"
            line += {"(": [Command(["("]), Command()], ")": [Command([")"])]}.get(end, [Command()])
            if end == "\n":
                for owner, marker in heredocs:
                    closing = re.compile(rf"^\t*{re.escape(marker)}\r?$|\Z", re.MULTILINE).search(script, position)
                    assert closing
                    owner.text, position = script[position : closing.start()], closing.end() + 1
                yield from (each for each in line if each.words or each.text or each.writes)
                line, heredocs = [Command()], []
    yield from (each for each in line if each.words)


def _is_prefix(word: str, variables: dict[str, str]) -> bool:
    if assignment := _ASSIGNMENT.fullmatch(word):
        variables[assignment[1]] = assignment[2]
    return bool(assignment) or word in _PREFIXES or bool(re.fullmatch(r"-.*|\d+[smh]?", word))


def _redirect(command: Command, operator: str, word: str) -> None:
    if operator == "<<<":
        command.text = word
    elif operator == "<":
        command.reads = word
    elif operator.lstrip("1&") in (">", ">>", ">|"):
        command.writes, command.appends = word, operator.endswith(">>")


def _unquoted(word: str, variables: dict[str, str]) -> str:
    def piece(match: re.Match[str]) -> str:
        if match[2] is not None:
            return substituted(re.sub(r"""\\(["\\$`])""", r"\1", match[2]), variables)
        return match[1] or match[3] or substituted(match[4] or "", variables)

    return _QUOTED.sub(piece, re.sub(r"^~(?=/|$)", "$HOME", word))
