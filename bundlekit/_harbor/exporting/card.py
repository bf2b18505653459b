"""The dataset card. Whatever a vendor wrote is a quoted scalar in its YAML, and a code span in its Markdown."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from bundlekit._harbor.exporting.receipts import Delivery, Receipt
from bundlekit._report.text import printable
from bundlekit._util.units import counted
from bundlekit._util.version import VERSION

Splits = dict[str, list[Receipt]]

_TASKS_IN_CARD = 1000
_TASK_LIST = "TASKS.md"
# The Hub takes only its own list of licences, and "other".
_HUB_LICENSE = re.compile(
    r"mit|isc|unlicense|zlib|apache-2\.0|bsd-[23]-clause|bsl-1\.0|mpl-2\.0|epl-[12]\.0|cc0-1\.0"
    r"|cc-by(-nc)?(-sa|-nd)?-4\.0|(agpl-3\.0|gpl-[23]\.0|lgpl-2\.1|lgpl-3\.0)(?=-only$|-or-later$)"
)
_COLUMNS = """\
| Column | Holds |
|---|---|
| `conversations` | The conversation up to and including the turn, as `role` and `content`. |
| `conversations_sharegpt` | The same, as `from` and `value`. |
| `task`, `run_id`, `trial_name` | The task's id, and the folders of the run and the trial. Both are `gold` for gold. |
| `episode` | `episode-N`, where N counts the trial's turns from 0. |
| `reward` | The trial's reward. It is null, not 0, if the trial has none. |
| `result` | The reward as text, or the name of an exception. |
| `agent`, `model`, `model_provider`, `date` | As the producer gave them. |
| `trace_source` | `main`, or the name of a subagent. |"""


def write_card(root: Path, delivery: Delivery, splits: Splits, *, min_reward: float | None, whole: bool) -> None:
    licenses = Counter(task.source.license for tasks in splits.values() for task in tasks)
    tasks: Iterable[str] = _tasks(splits)
    if licenses.total() > _TASKS_IN_CARD:
        _write(root / _TASK_LIST, tasks)
        tasks = ["## Tasks", "", f"[{_TASK_LIST}]({_TASK_LIST}) lists each one with its bundle id."]
    sections = [
        _front_matter(delivery, splits, {*licenses, delivery.manifest.source.license}),
        _contents(delivery, splits, min_reward, whole),
        _licence(delivery, licenses),
        _provenance(delivery),
    ]
    _write(root / "README.md", chain(*(chain(section, [""]) for section in sections), tasks))


def _write(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def _front_matter(delivery: Delivery, splits: Splits, licenses: set[str]) -> Iterator[str]:
    yield "---"
    yield f"pretty_name: {_scalar(delivery.manifest.title or delivery.manifest.id)}"
    names = sorted({_hub_license(each) for each in licenses})
    yield f"license: {names[0] if len(names) == 1 else '[' + ', '.join(names) + ']'}"
    yield from ("task_categories:", "- text-generation", "tags:", "- code", "- agent-traces")
    yield from ("configs:", "- config_name: default", "  data_files:")
    for split in splits:
        yield from (f"  - split: {_scalar(split)}", f"    path: {_scalar(f'data/{split}-*.parquet')}")
    yield "---"


def _hub_license(expression: str) -> str:
    text = expression.lower()
    found = _HUB_LICENSE.match(text)
    return found[0] if found and text[found.end() :] in ("", "-only", "-or-later") else "other"


def _contents(delivery: Delivery, splits: Splits, min_reward: float | None, whole: bool) -> Iterator[str]:
    manifest = delivery.manifest
    yield from (f"# Traces of {_code(manifest.id)}", "")
    if manifest.title:
        yield from (f"Title: {_code(manifest.title)}", "")
    yield "Each row is one whole conversation." if whole else "Each row is one agent turn, with all that came before."
    if min_reward is not None:
        yield f"Only the trials with a reward of at least {min_reward} are here."
    if delivery.split is not None:
        yield f"Only the split {_code(delivery.split)} of the pack is here."
    yield from ("", "```python", 'datasets.load_dataset("path/to/this/folder")', "```", "", _COLUMNS, "")
    yield from ("## Splits", "", "| Split | Tasks | Rows |", "|---|---:|---:|")
    for split, tasks in splits.items():
        yield f"| `{split}` | {len(tasks):,} | {sum(task.rows for task in tasks):,} |"


def _licence(delivery: Delivery, licenses: Counter[str]) -> Iterator[str]:
    yield from ("## Licence", "", f"The bundle declares {_code(delivery.manifest.source.license)}.")
    yield from ("The traces quote their tasks' source code, whose declared licences are:", "")
    yield from (f"- {_code(name)}: {counted(count, 'task')}" for name, count in licenses.most_common())


def _provenance(delivery: Delivery) -> Iterator[str]:
    report = delivery.report
    yield from ("## Provenance", "", f"bundlekit {VERSION} exported this from a bundle that it verified.", "")
    yield f"- Bundle id: {_code((report.bundle and report.bundle.id) or '')}"
    yield f"- Verdict: {_code(report.headline)}"
    yield from (f"- Signed by the key {_code(signer.keyid)}" for signer in report.signers or ())
    if report.policy:
        yield f"- Accepted under the policy `sha256:{report.policy.sha256}`"
    yield from ("", "What follows is the signer's word, as is which model ran. The export itself is not signed.", "")
    for name, claim in (report.attested or {}).items():
        yield f"- {name.replace('_', ' ').capitalize()}: {_code(claim)}"


def _tasks(splits: Splits) -> Iterator[str]:
    yield from ("## Tasks", "")
    for split, tasks in splits.items():
        for task in tasks:
            source = ", ".join(map(_code, filter(None, (task.source.name, task.source.commit, task.source.license))))
            yield f"- {_code(task.name)}, `{task.id}`: {counted(task.rows, 'row')} in `{split}`; source {source}"


def _scalar(text: str) -> str:
    """Python's escapes are all YAML's too. JSON's are not: YAML reads a surrogate pair as two characters."""
    return '"' + text.encode("unicode_escape").decode().replace('"', '\\"') + '"'


def _code(text: str) -> str:
    line = printable(" ".join(text.split())) or " "
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    padding = " " * ("`" in line)
    return f"{fence}{padding}{line}{padding}{fence}"
