"""The verdict of `dedup`, with no options, on real applications: independent ones, and real copies."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from benchmarks.data.apps import APPS, FORKS, HELD_OUT, STACKS, Snapshot, latest
from benchmarks.race import BUNDLEKIT, BenchmarkError, Settings, run
from benchmarks.results import Result, Section

MONTHS_APART = (6, 12, 24, 48)
# Model-labelled, by reading the files that match: one of each pair copied application code from the other.
SHARING_CODE = [{"dubinc/dub", "mfts/papermark"}]


@dataclass(frozen=True)
class Case:
    """`source` is the snapshot that `app` is a copy of, if it is one."""

    app: Snapshot
    others: list[Snapshot]
    source: Snapshot | None = None

    @property
    def is_held_out(self) -> bool:
        return (self.source or self.app).name in HELD_OUT


@dataclass(frozen=True)
class Outcome:
    case: Case
    verdict: str
    names_source: bool


def measure(settings: Settings) -> list[Section]:
    if settings.clones is None:
        raise BenchmarkError("The suite `apps` needs --clones FOLDER. docs/benchmarks.md says what it must hold.")
    apps = {name: latest(settings.clones, name) for name in (APPS[::4] if settings.quick else APPS)}
    cases = [*_independent(apps), *_copies(apps, settings.clones)]
    for case in cases:
        case.app.folder()
    snapshots = {each for case in cases for each in (*case.others, case.source) if each}
    forms: dict[str, Callable[[Snapshot], Path]] = {
        "a corpus with repo and path columns": lambda each: each.shard(labelled=True),
        "a corpus of text alone": lambda each: each.shard(labelled=False),
        "an index of the corpus with columns": lambda each: _indexed(each, settings.scratch),
    }
    sections = []
    for title, stored in forms.items():
        corpus = {each: stored(each) for each in snapshots}
        with ThreadPoolExecutor(2) as pool:
            outcomes = list(pool.map(_outcome, cases, [corpus] * len(cases)))
        inputs = f"{len(apps)} applications in {len(STACKS)} stacks, {len(HELD_OUT & apps.keys())} of them held out."
        sections.append(Section(f"Applications against {title}", inputs, list(_results(outcomes))))
    return sections


def _independent(apps: dict[str, Snapshot]) -> Iterator[Case]:
    """Each against all the others."""
    for name, app in apps.items():
        yield Case(app, [other for other in apps.values() if other != app and {name, other.name} not in SHARING_CODE])


def _copies(apps: dict[str, Snapshot], clones: Path) -> Iterator[Case]:
    """Each against its own past and each fork against its origin, beside the other applications of the stack."""

    def neighbours(name: str) -> list[Snapshot]:
        stack = next(names for names in STACKS.values() if name in names)
        return [apps[other] for other in stack if other != name and other in apps]

    for app, wanted in zip(apps.values(), cycle(MONTHS_APART)):
        # A young application is compared with the oldest snapshot that it has.
        pasts = (app.months_before(months) for months in reversed(MONTHS_APART) if months <= wanted)
        if past := next(filter(None, pasts), None):
            yield Case(app, neighbours(app.name), past)
    for name, origin in FORKS.items():
        if origin in apps:
            fork = latest(clones, name)
            yield Case(fork, neighbours(origin), apps[origin].at(fork.date))


def _indexed(snapshot: Snapshot, scratch: Path) -> Path:
    run([BUNDLEKIT, "index", snapshot.shard(labelled=True), "-o", scratch / snapshot.slug])
    return scratch / snapshot.slug


def _outcome(case: Case, corpus: dict[Snapshot, Path]) -> Outcome:
    against = [corpus[each] for each in (*case.others, case.source) if each]
    command: list[str | Path] = [BUNDLEKIT, "dedup", case.app.folder(), "--against", *against, "--json", "--jobs", "1"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if not done.stdout:
        raise BenchmarkError(f"dedup gave no report on {case.app.name}:\n{done.stderr[-2000:]}")
    report = json.loads(done.stdout)
    names = (case.source.name, str(corpus[case.source])) if case.source else ()
    said = " ".join(each["message"] for each in report["findings"] if each["code"] == "dedup.overlap")
    if report["verdict"] != ("fail" if case.source else "pass"):
        print(case.app.slug, "against", case.source and case.source.slug, report["headline"], file=sys.stderr)
    return Outcome(case, report["verdict"], any(name in said for name in names))


def _results(outcomes: list[Outcome]) -> Iterator[Result]:
    for title, chosen in (("", outcomes), (", held out", [each for each in outcomes if each.case.is_held_out])):
        independent = [each.verdict for each in chosen if not each.case.source]
        copies = [each.verdict for each in chosen if each.case.source]
        alarms, caught = independent.count("fail"), copies.count("fail")
        yield Result(
            f"Independent applications that fail{title}",
            _share(alarms, len(independent)),
        )
        yield Result(
            f"Copies that fail{title}",
            _share(caught, len(copies)),
        )
    passed = [each.names_source for each in outcomes if each.case.source and each.verdict == "pass"]
    yield Result("Copies that pass with no warning that names the source", str(passed.count(False)))
    incomplete = sum(each.verdict == "incomplete" for each in outcomes)
    yield Result("Verdicts that are incomplete", str(incomplete))


def _share(count: int, total: int) -> str:
    return f"{count / max(1, total):.1%} ({count} of {total})"
