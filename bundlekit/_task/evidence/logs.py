"""verifier-run.log: the count lines and the REWARD line among whatever else a grader prints."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import IO

UNNAMED = ""
"""The layer of a count line that names none."""
MAX_LAYERS = 1000

_CHUNK = 1 << 20
_LINE_END = 4096
# Code under test could hide the grader's line by leaving its own unfinished. So a count line is not anchored at the
# start, and neither an open escape sequence nor an open layer name takes in the start of one.
_NOT_A_COUNT = r"(?!(?i:Test Results:))"
_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}" + _NOT_A_COUNT + r"[@-~]|\][^\x07\x1b\n]{0,512}(?:\x07|\x1b\\)"
    r"|[()]" + _NOT_A_COUNT + r"[0-9A-Z])"
)
_COUNTS = re.compile(
    r"Test Results: {0,40}([0-9]{1,18}) {1,9}passed, {0,40}([0-9]{1,18}) {1,9}failed"
    r"((?:, {0,40}[0-9]{1,18} [a-z]{1,20}){0,8}) {0,40}(?:\(((?:" + _NOT_A_COUNT + r"[^\n]){1,200})\))? *+$",
    re.IGNORECASE | re.MULTILINE | re.ASCII,
)
_ERRORS = re.compile(r"([0-9]+) error", re.IGNORECASE)
_REWARD = re.compile(r"REWARD: *+(\S{0,100})")
_TIMESTAMP = re.compile(r"[-0-9TZ:.,+/\[\] \ufeff]*")


@dataclass(frozen=True)
class Counts:
    """One layer's results. Where its lines are `disputed`, these are the fewest passes and the most failures."""

    passed: int
    failed: int
    disputed: bool = False

    @property
    def counted(self) -> int:
        return self.passed + self.failed

    def merged(self, other: "Counts | None") -> "Counts":
        if other is None or other == self:
            return self
        return Counts(min(self.passed, other.passed), max(self.failed, other.failed), disputed=True)


@dataclass(frozen=True)
class Log:
    """`reward` is the text of the last REWARD line. A `flooded` log names more layers than `layers` keeps."""

    layers: dict[str, Counts] = field(default_factory=dict)
    reward: str | None = None
    flooded: bool = False


def parse_log(data: bytes) -> Log:
    return read_log(io.BytesIO(data))


def read_log(stream: IO[bytes]) -> Log:
    """Takes constant memory, whatever the size of the log or of its lines. Closes `stream`."""
    layers: dict[str, Counts] = {}
    reward, flooded = None, False
    for text in _plain_blocks(stream):
        for name, counts, _ in _count_lines(text):
            if name in layers or len(layers) < MAX_LAYERS:
                layers[name] = Counts(*counts).merged(layers.get(name))
            else:
                flooded = True
        for value in _rewards(text):
            reward = value or None
    return Log(layers, reward, flooded)


class ResultLines:
    """A few lines that are read just as all the output that they were taken from would be."""

    def __init__(self) -> None:
        self._layers: dict[str, dict[tuple[int, int], str]] = {}
        self._reward = ""

    def take_from(self, output: bytes) -> None:
        for text in _plain_blocks(io.BytesIO(output)):
            for name, counts, line in _count_lines(text):
                # One layer more than is read keeps a flooded log so.
                if name in self._layers or len(self._layers) <= MAX_LAYERS:
                    lines = self._layers.get(name, {}) | {counts: line}
                    # The fewest passes, the most failures and, if there is one, a line that disputes them.
                    telling = min(lines), max(lines, key=itemgetter(1)), max(lines)
                    self._layers[name] = {each: lines[each] for each in telling}
            for value in _rewards(text):
                self._reward = f"REWARD: {value}\n"

    def content(self) -> bytes:
        counts = "".join(f"{line}\n" for lines in self._layers.values() for line in lines.values())
        return (counts + self._reward).encode()


def _count_lines(text: str) -> Iterator[tuple[str, tuple[int, int], str]]:
    """Each one's layer, its passes and failures, and its text."""
    for line in _COUNTS.finditer(text):
        passed, failed, others, label = line.groups("")
        yield label.strip(), (int(passed), int(failed) + sum(map(int, _ERRORS.findall(others)))), line[0].rstrip()


def _rewards(text: str) -> Iterator[str]:
    for line in _REWARD.finditer(text):
        if _TIMESTAMP.fullmatch(text[max(0, line.start() - 80) : line.start()].rpartition("\n")[2]):
            yield line[1]


def _plain_blocks(stream: IO[bytes]) -> Iterator[str]:
    """Runs of whole lines, without colours. A very long line may lose its start."""
    unfinished = ""
    with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace") as text:
        while chunk := text.read(_CHUNK):
            lines, _, rest = (unfinished + chunk).rpartition("\n")
            unfinished = rest[-_LINE_END:]
            yield _plain(lines)
    yield _plain(unfinished)


def _plain(text: str) -> str:
    return _ESCAPES.sub("", text).replace("\t", " ").replace("\xa0", " ")
