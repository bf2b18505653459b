"""A pack's tasks: the first rows as markup, and all of them as columns of data for the page's script."""

from collections import Counter
from typing import NamedTuple

import msgspec
from markupsafe import Markup

from bundlekit._report.html.model import Content
from bundlekit._report.html.plain import Plain
from bundlekit._report.sections.pack import TaskVerdict

PAGE_SIZE = 25
_VERDICTS = ("fail", "incomplete", "pass")
_ID_DIGITS = 12


class Outcome(NamedTuple):
    """What many tasks have in common, and is stored once."""

    verdict: str
    split: str
    errors: tuple[str, ...]
    warnings: tuple[str, ...]
    caveat: str


class Table(NamedTuple):
    first: list[tuple[str, Outcome, float | None, str]]
    total: int
    verdicts: Counter[str]
    splits: list[str]
    has_rewards: bool
    data: Markup


def table_of(content: Content, plain: Plain) -> Table | None:
    """Those that fail come first, so they are what a printout and a page with no script show."""
    named = [(task.name, task) for task in content.report.tasks or ()]
    named += [(f"{path}/{t.name}", t) for path, (own, _) in content.deliveries.items() for t in own.tasks or ()]
    if not named:
        return None
    named.sort(key=lambda item: (_VERDICTS.index(item[1].verdict), item[0]))
    places: dict[Outcome, int] = {}
    common = _common_caveat([task for _, task in named], content.report.headline)
    kinds = [places.setdefault(_outcome(task, common), len(places)) for _, task in named]
    outcomes = [each._replace(split=plain.text(each.split), caveat=plain.text(each.caveat)) for each in places]
    names = plain.texts([name for name, _ in named])
    rewards = [task.mean_reward for _, task in named]
    ids = [(task.id or "").removeprefix("sha256:")[:_ID_DIGITS] for _, task in named]
    columns = {"size": PAGE_SIZE, "outcomes": outcomes, "kinds": kinds, "names": names, "rewards": rewards, "ids": ids}
    return Table(
        [(names[row], outcomes[kinds[row]], rewards[row], ids[row]) for row in range(min(PAGE_SIZE, len(names)))],
        len(names),
        Counter(task.verdict for _, task in named),
        sorted({each.split for each in outcomes if each.split}),
        any(reward is not None for reward in rewards),
        # Only a `<` can end a script element early, or open a comment in it.
        Markup(msgspec.json.encode(columns).decode().replace("<", "\\u003c")),
    )


def _common_caveat(tasks: list[TaskVerdict], headline: str) -> str:
    """What the verdict says of every task that passes need not stand in each row."""
    caveats = {task.caveat for task in tasks if task.verdict == "pass"}
    caveat = caveats.pop() if len(caveats) == 1 else ""
    return caveat if set(caveat.split(", ")) <= set(headline.split("; ")) else ""


def _outcome(task: TaskVerdict, common: str) -> Outcome:
    caveat = "" if (task.verdict, task.caveat) == ("pass", common) else task.caveat
    return Outcome(task.verdict, task.split or "", task.errors, task.warnings, caveat)
