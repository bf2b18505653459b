"""Parse a run's verifier-run.log and reward files, and derive its reward in exact fractions."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from operator import itemgetter
from typing import IO

from bundlekit._findings.errors import Refusal
from bundlekit._integrity.envelope import parse_strictly
from bundlekit._task.manifest import Layer, Reward
from bundlekit._task.run_record import LOG
from bundlekit._task.task import GOLD, Task, once_per_task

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


REWARD_TEXT = "reward.txt"
REWARD_JSON = "reward.json"

_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,80})?|\.[0-9]{1,80})(?:[eE][+-]?[0-9]{1,3})?")
_LEAST_TOLERANCE = Fraction(1, 10**9)
_MAX_REWARD_FILE = 1 << 20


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
    return _read_log(io.BytesIO(data))


def _read_log(stream: IO[bytes]) -> Log:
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
                    kept = min(lines), max(lines, key=itemgetter(1)), max(lines)
                    self._layers[name] = {each: lines[each] for each in kept}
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


@dataclass(frozen=True)
class Grade:
    """What one gate, gold or trial folder says of its reward. Whether its parts agree is for the checks to say."""

    reward: Fraction | None = None
    """Derived where the kind and a log allow, else as recorded. None is no reward, which is not 0."""
    printed: str | None = None
    """The reward as recorded: by reward.txt, else reward.json, else the log."""
    score: str | None = None
    """Such as 59/71, if `reward` was derived."""
    log: Log | None = None
    stated: dict[str, str] = field(default_factory=dict)
    """The number that each file states, by the file's name."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why a file that is there gives no number, by the file's name."""

    @property
    def has_reward_file(self) -> bool:
        return REWARD_TEXT in self.stated or REWARD_JSON in self.stated


@lru_cache(256)
def _fraction(text: str) -> Fraction:
    return Fraction(Decimal(text))


def number(printed: str) -> Fraction | None:
    return _fraction(printed) if _NUMBER.fullmatch(printed := printed.strip()) else None


def agrees(printed: str, value: Fraction) -> bool:
    """Whether `printed` is `value`, rounded. With fewer than two decimals it must be exact."""
    if (shown := number(printed)) is None:
        return False
    if shown == value:
        return True
    decimals = _decimals(printed)
    return decimals >= 2 and abs(shown - value) <= max(Fraction(1, 2 * 10**decimals), _LEAST_TOLERANCE)


def same_reward(one: str | None, other: str | None) -> bool:
    """Whether two printed rewards can be one value: the shorter is the longer, rounded."""
    if one is None or other is None:
        return one is other
    shorter, longer = sorted((one, other), key=_decimals)
    return (value := number(longer)) is not None and agrees(shorter, value)


def is_derivable(reward: Reward) -> bool:
    return reward.kind != "opaque" and bool(reward.layers)


def derive(reward: Reward, log: Log) -> Fraction | None:
    """The reward that the log's counts earn over the declared total; None if the reward is opaque."""
    if not is_derivable(reward):
        return None
    earned, total = _points(reward, log)
    return earned / total


def layer_counts(reward: Reward, log: Log) -> dict[str, Counts]:
    """The log's counts under the declared spelling of each layer. A line with no name is the only layer's, or a sum."""
    spelling = {name.strip().casefold(): name for name in reward.layers}
    if len(reward.layers) == 1:
        spelling[UNNAMED] = next(iter(reward.layers))
    layers: dict[str, Counts] = {}
    for label, counts in log.layers.items():
        name = label if label in reward.layers else spelling.get(label.casefold(), label)
        layers[name] = counts.merged(layers.get(name))
    if len(layers) > 1:
        layers.pop(UNNAMED, None)
    return layers


def weight_of(layer: Layer) -> Fraction:
    # By way of its text, so that 0.1 is one tenth.
    return _fraction(str(layer.weight))


def total_weight(reward: Reward) -> Fraction:
    return sum((layer.tests * weight_of(layer) for layer in reward.layers.values()), Fraction())


def trial_folders(task: Task) -> list[str]:
    """Gold, if it is there, and the trials of every declared run."""
    gold = [GOLD] if task.snapshot.under(GOLD) else []
    return list(dict.fromkeys(gold + [folder for run in task.manifest.runs for folder in task.trial_folders(run)]))


@once_per_task
def grade(task: Task, folder: str) -> Grade:
    log = _read_log(task.snapshot.open(f"{folder}/{LOG}")) if task.snapshot.is_file(f"{folder}/{LOG}") else None
    stated, unreadable = {}, {}
    for name in (REWARD_TEXT, REWARD_JSON, LOG):
        try:
            text = log.reward if log and name == LOG else _read_reward(task, f"{folder}/{name}")
            if text is not None:
                stated[name] = _checked(text)
        except ValueError as error:
            unreadable[name] = str(error)
        except Refusal:
            unreadable[name] = "It is nested too deeply to be a reward"
    if not stated:
        return Grade(log=log, unreadable=unreadable)
    printed = next(iter(stated.values()))
    if log and is_derivable(task.manifest.reward):
        earned, total = _points(task.manifest.reward, log)
        return Grade(
            earned / total, printed, f"{_decimal_text(earned)}/{_decimal_text(total)}", log, stated, unreadable
        )
    return Grade(number(max(stated.values(), key=_decimals)), printed, None, log, stated, unreadable)


def _points(reward: Reward, log: Log) -> tuple[Fraction, Fraction]:
    counts = layer_counts(reward, log)
    points = (_credited(layer, counts.get(name)) * weight_of(layer) for name, layer in reward.layers.items())
    earned, total = sum(points, Fraction()), total_weight(reward)
    return (Fraction(earned == total), Fraction(1)) if reward.kind == "binary" else (earned, total)


def _credited(layer: Layer, counts: Counts | None) -> int:
    """Results beyond the declared number are not those of the declared tests, so such a layer earns nothing."""
    return counts.passed if counts and counts.counted <= layer.tests else 0


def _decimal_text(points: Fraction) -> str:
    return f"{Decimal(points.numerator) / points.denominator:f}"


def _decimals(printed: str) -> int:
    return -int(Decimal(printed).as_tuple().exponent) if _NUMBER.fullmatch(printed.strip()) else 0


def _checked(text: str) -> str:
    if (value := number(text)) is None:
        raise ValueError(f"The reward is {text[:40]!r}, not one number in UTF-8 with a decimal point, such as 0.8310")
    if not 0 <= value <= 1 + _LEAST_TOLERANCE:
        raise ValueError(f"The reward is {text}, which is not between 0 and 1")
    return text


def _read_reward(task: Task, path: str) -> str | None:
    """An empty file is no reward: it is what a shim leaves when the grader printed none."""
    if not task.snapshot.exists(path):
        return None
    if not task.snapshot.is_file(path):
        raise ValueError("It is a link or a folder, where a file belongs")
    if task.snapshot.entries[path].size > _MAX_REWARD_FILE:
        raise ValueError("It is over 1 MiB, too large to be a reward")
    data = task.snapshot.read(path)
    text = data.decode("utf-8-sig", "replace").strip()
    return _json_reward(task, data, path) if text and path.endswith(REWARD_JSON) else text or None


def _json_reward(task: Task, data: bytes, path: str) -> str:
    rewards = parse_strictly(data, task.limits, path)
    if not isinstance(rewards, dict) or ("reward" not in rewards and len(rewards) != 1):
        raise ValueError('It must be an object with the key "reward", or with one key only')
    key = "reward" if "reward" in rewards else next(iter(rewards))
    if type(rewards[key]) not in (int, float):
        raise ValueError(f"The value of {key[:40]!r} is not a number")
    # The rounding rule needs the digits as they were written.
    return str(json.loads(data, parse_float=str)[key])
