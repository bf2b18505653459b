"""Writes the trials: for each kind of copy, what is looked for and a corpus that holds a copy of each item."""

import json
import random
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.data.cache import files_under
from benchmarks.data.corpus import SMALL, text_of
from benchmarks.data.packages import Package, unpack_all
from benchmarks.planting import copies, wrappers
from benchmarks.planting.copies import Chance
from benchmarks.planting.sources import (
    ORDINARY_WORDS,
    SMALL_WORDS,
    Source,
    built_from,
    distinct_sources,
    in_turn,
    sources_of,
    words_in,
)

COPIES = 300
ORDINARY_SIZE, SMALL_SIZE = range(ORDINARY_WORDS, sys.maxsize), range(SMALL_WORDS, ORDINARY_WORDS)
PATCH = "env/solution/canonical.patch"
INSTRUCTION, INSTRUCTION_SIZE = "env/instruction.md", range(60, 400)
LICENCE = "rxjs-7.8.1/LICENSE.txt"


@dataclass(frozen=True)
class Kind:
    name: str
    title: str
    copy: Callable[[Source, Chance], str | list[str] | None]
    words: range = ORDINARY_SIZE


KINDS = (
    Kind("exact", "Exact", copies.exact),
    Kind("reformatted", "Reformatted", copies.reformatted),
    Kind("licence", "Licence header added", copies.with_licence),
    Kind("embedded", "Inside a larger document", copies.embedded),
    Kind("diff", "Diff form", copies.as_diff),
    Kind("chat", "Chat form", copies.as_chat),
    Kind("numbered-chat", "Chat form with line numbers", copies.as_numbered_chat),
    Kind("prose", "Re-wrapped prose", copies.rewrapped),
    Kind("edited-10", "10% of lines edited", partial(copies.edited, 0.1)),
    Kind("edited-20", "20% of lines edited", partial(copies.edited, 0.2)),
    Kind("function", "One function", copies.one_function),
    Kind("no-comments", "Comments stripped", copies.without_comments),
    Kind("renamed", "Every identifier renamed", copies.renamed),
    Kind("prefixed", "Behind line prefixes", wrappers.prefixed),
    Kind("highlighted", "Highlighted HTML", wrappers.highlighted),
    Kind("escaped", "Escaped HTML", wrappers.escaped),
    Kind("chunks", "In chunks of 1,000 characters", wrappers.in_chunks),
    Kind("small-reformatted", "Small file, reformatted", copies.reformatted, SMALL_SIZE),
    Kind("small-embedded", "Small file, inside a larger document", copies.embedded, SMALL_SIZE),
)
DISGUISES = [
    kind for kind in KINDS if kind.name in ("no-comments", "renamed", "prefixed", "highlighted", "escaped", "chunks")
]


@dataclass(frozen=True)
class Trial:
    """A folder of `query/`, of corpora, and of `items.json`, which names the files or tasks that are copied."""

    folder: Path

    @property
    def query(self) -> Path:
        return self.folder / "query"

    def corpus(self, name: str = "copies") -> Path:
        return self.folder / f"{name}.jsonl"

    def items(self) -> list[str]:
        return list(json.loads((self.folder / "items.json").read_bytes()))

    def holders(self, name: str = "copies") -> list[set[int]]:
        """For each item, the rows that hold it."""
        return list(map(set, json.loads((self.folder / f"{name}-rows.json").read_bytes())))

    def write(self, items: Iterable[str], **corpora: Iterable[str | list[str]]) -> None:
        """A corpus has each item's copy in a row of its own, or a list of texts, whose rows items may share."""
        _write(self.folder / "items.json", json.dumps(list(items)))
        for name, copied in corpora.items():
            rows: dict[tuple[int | None, str], int] = {}
            keys = (
                [(item, copy)] if isinstance(copy, str) else [(None, text) for text in copy]
                for item, copy in enumerate(copied)
            )
            holders = [[rows.setdefault(key, len(rows)) for key in each] for each in keys]
            _write(self.folder / f"{name}-rows.json", json.dumps(holders))
            lines = (json.dumps({"id": str(row), "text": text}) + "\n" for (_, text), row in rows.items())
            _write(self.corpus(name), "".join(lines))


def plant_copies(folder: Path, code: Sequence[Sequence[Source]], kinds: Sequence[Kind]) -> None:
    for kind in kinds:
        chance = chance_for(kind.name)
        groups = list(map(copies.prose_of, code)) if kind.name == "prose" else code
        eligible = (source for source in in_turn(groups, chance.rng) if source.words in kind.words)
        _write_copies(Trial(folder / kind.name), ((each, kind.copy(each, chance)) for each in eligible))


def plant_builds(folder: Path, packages: Sequence[Package]) -> None:
    """The corpora are what the packages really ship."""
    code = distinct_sources(packages)
    built = {each: built_from(package, each) for package, group in zip(packages, code, strict=True) for each in group}
    for form, name in enumerate(("compiled", "minified")):
        sources = (each for each in in_turn(code, random.Random(name)) if each.words in ORDINARY_SIZE)
        pairs = ((each, [path.read_text("utf-8")]) for each in sources if (path := built[each][form]))
        _write_copies(Trial(folder / name), pairs)


def plant_instructions(folder: Path, code: Sequence[Sequence[Source]]) -> None:
    chance, trial = chance_for("reworded"), Trial(folder / "reworded")
    pages = in_turn(list(map(copies.prose_of, code)), chance.rng)
    chosen = list(islice((page for page in pages if page.words in INSTRUCTION_SIZE), COPIES))
    names = [page.path.replace("/", "--") for page in chosen]
    trial.write(names, copies=(copies.reworded(page, chance) for page in chosen))
    for name, page in zip(names, chosen, strict=True):
        _write_task(trial.query / name, [], page.text, INSTRUCTION)


def chance_for(name: str) -> Chance:
    return Chance(random.Random(name), *_unrelated_text())


@cache
def _unrelated_text() -> tuple[str, str]:
    filler = "\n".join(pq.read_table(files_under(SMALL.parquet())[0])["text"].to_pylist())
    licence = (SMALL.folder() / LICENCE).read_text("utf-8").partition("END OF TERMS")[2]
    return filler, licence[licence.index("Copyright") :]


def _write_copies(trial: Trial, copied: Iterable[tuple[Source, str | list[str] | None]]) -> None:
    pairs = list(islice(((source, copy) for source, copy in copied if copy), COPIES))
    trial.write((source.path for source, _ in pairs), copies=(copy for _, copy in pairs))
    for source, _ in pairs:
        _write(trial.query / source.path, source.text)


def plant_patches(folder: Path, releases: Sequence[tuple[Package, Package]]) -> None:
    """A task for each file that changed between two releases, and one for each whole release."""
    before: dict[str, Source] = {}
    after: dict[str, str] = {}
    patches: list[list[Source]] = []
    for earlier, later in releases:
        old, new = list(sources_of(earlier)), {source.path: source.text for source in sources_of(later)}
        changes = []
        for source in old:
            name = f"{later.slug}/{source.path}".replace("/", "--")
            before[name], after[name] = source, new.get(source.path, source.text)
            if after[name] != source.text:
                changes.append(Source(name, copies.unified_diff(source.path, source.text, after[name])))
        patches.append(changes)
        _write_task(Trial(folder / "releases").query / later.slug, old, "".join(change.text for change in changes))
    Trial(folder / "releases").write(
        (later.slug for _, later in releases), unpatched=(source.text for source in before.values())
    )
    for name, words in (("patches", ORDINARY_SIZE), ("small-patches", SMALL_SIZE)):
        eligible = (patch for patch in in_turn(patches, random.Random(name)) if _added_words(patch.text) in words)
        chosen, trial = list(islice(eligible, COPIES)), Trial(folder / name)
        trial.write(
            (patch.path for patch in chosen),
            patched=(after[patch.path] for patch in chosen),
            patch=(patch.text for patch in chosen),
            unpatched=(before[patch.path].text for patch in chosen),
        )
        for patch in chosen:
            _write_task(trial.query / patch.path, [before[patch.path]], patch.text)


def gather_unrelated(folder: Path, packages: Sequence[Package]) -> None:
    """Every file of the packages that the corpus's own filter would keep."""
    trial = Trial(folder / "unrelated")
    items = []
    for root in unpack_all(packages):
        for path in files_under(root):
            if text := text_of(path):
                items.append(path.relative_to(root.parent).as_posix())
                _write(trial.query / items[-1], text)
    trial.write(items)


def _added_words(patch: str) -> int:
    return sum(words_in(line) for line in patch.split("\n")[3:] if line.startswith("+"))


def _write_task(folder: Path, repo: Sequence[Source], text: str, path: str = PATCH) -> None:
    manifest = {
        "format": "predev-task/1",
        "id": "task",
        "version": "1.0.0",
        "producer": "bundlekit benchmarks",
        "source": {"name": "published packages", "license": "LicenseRef-various"},
    }
    _write(folder / "manifest.json", json.dumps(manifest))
    _write(folder / path, text)
    for source in repo:
        _write(folder / "env/environment/repo" / source.path, source.text)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
