"""Refuse a Dockerfile that would have the engine itself download something, which `--network=none` does not stop."""

import codecs
import re
from collections.abc import Iterator

from bundlekit._gates.runner import CannotRun
from bundlekit._task.dockerfile import Instruction, parse_dockerfile

ALLOW_DOWNLOADS = "Give --build-network if you accept that, or use the vendor's saved image with --image."

# Around a directive, BuildKit allows Unicode's spaces. This takes all but printable ASCII and a line's end.
_SPACE = rb"[^\n!-~]*+"
_OPENING_COMMENTS = re.compile(rb"(?:%b(?:(?:#|//).*+)?\n)*+" % _SPACE)
_FRONT_END = re.compile(rb"(?im)^%b(?:#|//)%bsyntax%b=%b(.*)\n" % ((_SPACE,) * 4))
_STOCK_FRONT_END = re.compile(rb"(?:docker\.io/)?docker/dockerfile(?:[:@]\S+)?\s*")
_BACKTICK = re.compile(rb"(?i)escape%b=%b`" % (_SPACE, _SPACE))
_DOUBLED_ESCAPE = re.compile(rb"(?m)(?<![\\`])[\\`]+(?=[\\`][ \t]*+\r?$)")
# Some parsers take these for spaces, and others do not.
_DISPUTED_SPACE = re.compile(rb"[\x1c-\x1f]|\r\r")


def without_downloads(path: str, text: bytes) -> bytes:
    """The text to build. Raises CannotRun if it may reach the network or the host, whatever the build is given."""
    text = text.removeprefix(codecs.BOM_UTF8).removesuffix(b"\n") + b"\n"
    rest = _OPENING_COMMENTS.sub(b"", text, count=1)
    opening = text.removesuffix(rest)
    if any(not _STOCK_FRONT_END.fullmatch(name) for name in _FRONT_END.findall(opening)):
        raise CannotRun(f"{path} needs a front end (`# syntax=`) that would be downloaded and run.", ALLOW_DOWNLOADS)
    if _DISPUTED_SPACE.search(text):
        raise CannotRun(f"{path} has control characters, behind which a line may reach the network.", ALLOW_DOWNLOADS)
    # The engine's own front end serves in place of the stock one.
    opening = _FRONT_END.sub(b"", opening)
    at_hand = set(parse_dockerfile(text).images)
    for parsed in map(parse_dockerfile, _readings(opening, rest)):
        for each in (each for stage in parsed.stages for each in stage.instructions):
            if _reaches_out(each):
                raise CannotRun(f"An instruction of {path}, {each.keyword}, may reach the network.", ALLOW_DOWNLOADS)
        if hidden := set(parsed.images) - at_hand:
            message = f"{path} may reach the network: some engines would read it as pulling {min(hidden)[:200]!r}."
            raise CannotRun(message, ALLOW_DOWNLOADS)
    return opening + rest


def _readings(opening: bytes, rest: bytes) -> Iterator[bytes]:
    """Texts that our parser reads as some engine reads this one. Engines differ on where an instruction ends."""
    for start in (b"\n", b"# escape=`\n") if _BACKTICK.search(opening) else (b"\n",):
        # In older ones a doubled escape continues the line too, and a here-document's lines are instructions.
        for text in dict.fromkeys([rest, _DOUBLED_ESCAPE.sub(b"", rest)]):
            yield from dict.fromkeys([start + text, start + re.sub(b"<+", b"<", text)])


def _reaches_out(instruction: Instruction) -> bool:
    keyword, arguments = instruction.keyword, instruction.arguments
    if keyword == "ONBUILD":
        return bool(re.search(r"(?i)--|\bADD\b", arguments))
    if keyword not in ("ADD", "COPY", "RUN"):
        return False
    # The engine takes quotes out of a flag's name, and ends a flag at some bytes of UTF-8, so these could be any flag.
    has_unread_flag = arguments.startswith("--") or not all(value.isascii() for _, value in instruction.flags)
    if has_unread_flag or dict(instruction.flags).keys() & {"security", "device"}:
        return True
    if keyword == "RUN":
        networks = {value.strip("\"'") for name, value in instruction.flags if name == "network"}
        return not networks <= {"none", "default"}
    sources = re.sub(r"[\"'\\]", "", " ".join((instruction.exec_form() or arguments.split())[:-1]))
    is_unknown = keyword == "ADD" and ("$" in sources or "\\u" in arguments)
    return is_unknown or bool(re.search(r"://|git@|\.git#", sources))
