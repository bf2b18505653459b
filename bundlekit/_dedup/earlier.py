"""Earlier deliveries: what is remembered of them, and what they say about new tasks. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from bundlekit._audit.families import redeliveries
from bundlekit._audit.traits import Traits
from bundlekit._findings.content_codes import CORPUS_UNREADABLE, DEDUP_KNOWN_REPO, DEDUP_REDELIVERY, DEDUP_SUPERSEDES
from bundlekit._findings.findings import Finding
from bundlekit._util.units import counted

_NAMES_SHOWN = 3
_REMEDY = "Give that delivery whole: name every volume and every withheld archive, none of them renamed."


class EarlierTask(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """`traits` are in their stored form even without an index, so that an index gives the same answers."""

    name: str
    id: str | None
    supersedes: str | None
    traits: bytes | None
    gap: str | None
    """Why it cannot be compared in full."""


class Delivery(msgspec.Struct, frozen=True):
    """`file` is the last part of its path. `absent` are the tasks that it lists, and that did not come."""

    name: str
    file: str
    id: str | None
    tasks: list[EarlierTask]
    absent: list[str]
    gap: str | None

    @property
    def key(self) -> str:
        return self.id or self.file


class NewTask(NamedTuple):
    """A fingerprint file gives no `traits`."""

    id: str | None
    supersedes: str | None = None
    traits: Traits | None = None


def merged(deliveries: Iterable[Delivery]) -> list[Delivery]:
    """Each once, in an order of their own. Another reading of a delivery fills the gaps of the first."""
    known: dict[str, Delivery] = {}
    for delivery in deliveries:
        if delivery.id and (unread := known.get(delivery.file)) and not unread.tasks:
            del known[delivery.file]
        known[delivery.key] = _both(known[delivery.key], delivery) if delivery.key in known else delivery
    return sorted(known.values(), key=lambda delivery: (delivery.name, delivery.key))


def _both(old: Delivery, new: Delivery) -> Delivery:
    names = {task.name for task in new.tasks}
    kept = [task for task in old.tasks if not (task.gap and task.name in names)]
    whole = {(task.name, task.id) for task in kept}
    tasks = [*kept, *(task for task in new.tasks if (task.name, task.id or "") not in whole)]
    absent = sorted({*old.absent, *new.absent} - {task.name for task in tasks})
    tasks = sorted(dict.fromkeys(tasks), key=lambda task: (task.name, task.id or ""))
    return replace(new if old.gap else old, tasks=tasks, absent=absent)


def gaps(deliveries: Iterable[Delivery]) -> Iterator[Finding]:
    for delivery in deliveries:
        reasons = [delivery.gap] if delivery.gap else []
        if absent := delivery.absent:
            reasons.append(f"It lacks {counted(len(absent), 'task')} that it lists: {_some(absent)}.")
        if flawed := [task for task in delivery.tasks if task.gap]:
            more = f" {counted(len(flawed) - 1, 'other task')} also fell short." * (len(flawed) > 1)
            reasons.append(f"{flawed[0].name}: {flawed[0].gap}{more}")
        for reason in reasons:
            yield CORPUS_UNREADABLE.at(
                delivery.file, f"This earlier delivery was not compared in full. {reason}", _REMEDY
            )


def compared(new: Mapping[str, NewTask], deliveries: list[Delivery]) -> dict[str, Finding]:
    """At most one finding for each new task, with an empty path."""
    past = _Past(deliveries)
    found = {
        name: DEDUP_REDELIVERY.at("", f"It was delivered before, as {past.named(key)}: they have the same id.")
        for name, task in new.items()
        if (key := past.by_id.get(task.id or ""))
    }
    rest = {name: task.traits for name, task in new.items() if task.traits and name not in found}
    excluded: set[str] = set()
    while rest:
        earlier = {key: traits for key, traits in past.traits.items() if past.tasks[key][0].id not in excluded}
        again, replaced = {}, set[str]()
        for kin in redeliveries(rest, earlier) if earlier else ():
            other, line = past.named(kin.other), past.line_of(new[kin.name].supersedes)
            if kin.may_repeat:
                message = f"It is on a repo known from {other}, and may repeat that task: {kin.why}."
                hint = "Read the two side by side before you count this one as new."
                found.setdefault(kin.name, DEDUP_KNOWN_REPO.at("", message, hint, severity="warning"))
            elif not kin.same_task:
                message = f"It is new, on a repo known from {other}: {kin.why}."
                found.setdefault(kin.name, DEDUP_KNOWN_REPO.at("", message))
            elif past.tasks[kin.other][0].id in line:
                # That it replaces one task does not show that it repeats no other.
                again[kin.name] = rest[kin.name]
                replaced |= line
            else:
                found[kin.name] = DEDUP_REDELIVERY.at("", f"It was delivered before, as {other}: {kin.why}.")
        rest, excluded = again, excluded | replaced
    for name, task in new.items():
        if (key := past.by_id.get(task.supersedes or "")) and (name not in found or found[name].severity != "error"):
            found[name] = DEDUP_SUPERSEDES.at("", f"It says that it supersedes {past.named(key)}.")
    return found


class _Past:
    def __init__(self, deliveries: list[Delivery]) -> None:
        pairs = ((task, delivery) for delivery in deliveries for task in delivery.tasks)
        self.tasks = {f"{number:010}": pair for number, pair in enumerate(pairs)}
        self.traits = {key: Traits.from_bytes(task.traits) for key, (task, _) in self.tasks.items() if task.traits}
        self.by_id = {task.id: key for key, (task, _) in reversed(self.tasks.items()) if task.id}

    def named(self, key: str) -> str:
        task, delivery = self.tasks[key]
        if delivery.id == task.id and delivery.name == task.name:
            return f"{task.name} ({delivery.file})"
        return f"{task.name} of {delivery.name} ({delivery.file})"

    def line_of(self, identity: str | None) -> set[str]:
        """That id, and those of the versions before it."""
        line: set[str] = set()
        while identity and identity not in line:
            line.add(identity)
            identity = self.tasks[self.by_id[identity]][0].supersedes if identity in self.by_id else None
        return line


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + ", …" * (len(names) > _NAMES_SHOWN)
