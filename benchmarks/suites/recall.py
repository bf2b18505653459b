"""How many planted copies `dedup` finds and how many unrelated files it matches, beside MinHash-LSH."""

import hashlib
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.data.apps import STACKS, latest
from benchmarks.data.cache import PROJECT, cache_root, cached, files_under
from benchmarks.data.corpus import SMALL
from benchmarks.planting.sets import HELD_OUT_SET, TUNING, PackageSet, application_trials
from benchmarks.planting.sources import words_in
from benchmarks.planting.trials import DISGUISES, INSTRUCTION, KINDS, PATCH, Trial
from benchmarks.race import Settings
from benchmarks.results import Result, Section
from benchmarks.scanning import Match, matches_of

PATCH_TRIALS = (
    ("patches", "patched", "Patch, where the corpus has the patched file"),
    ("patches", "patch", "Patch, where the corpus has the patch"),
    ("small-patches", "patched", "Small patch, where the corpus has the patched file"),
)
OTHER_STACKS = ("Ruby", "Java", "Go", "PHP")


def measure(settings: Settings) -> list[Section]:
    if settings.quick:
        return [_section(TUNING, settings)]
    # Nothing here is timed, so the sets run side by side, once what they share is in the cache.
    SMALL.folder()
    _corpus_signatures()
    with ProcessPoolExecutor(2) as pool:
        sections = list(pool.map(_section, [TUNING, HELD_OUT_SET], repeat(settings)))
    return [*sections, _applications(settings.clones)] if settings.clones else sections


def _applications(clones: Path) -> Section:
    names = [name for stack in OTHER_STACKS for name in STACKS[stack]]
    run = _Run(application_trials([latest(clones, name) for name in names]), keep_peer=False)
    results = [run.copies(kind.name, kind.title) for kind in DISGUISES]
    run.write_log("applications")
    inputs = f"Hand-written files of {len(names)} applications in {', '.join(OTHER_STACKS)}."
    return Section("Recall in other languages", inputs, results, peers=["MinHash-LSH"])


def _section(packages: PackageSet, settings: Settings) -> Section:
    run = _Run(packages.trials(), keep_peer=settings.quick)
    results = [
        *(run.copies(kind.name, kind.title) for kind in KINDS),
        run.copies("compiled", "Compiled from TypeScript"),
        run.copies("minified", "Minified"),
        run.instructions(),
        *(run.patches(*trial) for trial in (PATCH_TRIALS[:1] if settings.quick else PATCH_TRIALS)),
        run.unpatched_files(),
        *([] if settings.quick else [run.unpatched_releases()]),
        *run.unrelated(),
    ]
    run.write_log(packages.name)
    names = ", ".join(f"`{package.name}`" for package in packages.packages)
    return Section(f"Recall on the {packages.name} packages", f"{names}.", results, peers=["MinHash-LSH"])


@dataclass
class _Run:
    folder: Path
    keep_peer: bool
    log: list[str] = field(default_factory=list)

    def write_log(self, name: str) -> None:
        log = cache_root() / "logs" / f"recall-{name}-{time.strftime('%Y%m%d-%H%M%S')}.log"
        log.parent.mkdir(exist_ok=True)
        log.write_text("".join(f"{line}\n" for line in self.log), "utf-8")
        print(f"misses and false alarms: {log}\ninputs: {self.folder}", file=sys.stderr)

    def copies(self, name: str, title: str) -> Result:
        trial = Trial(self.folder / name)
        found = _found(trial, "copies", matches_of([trial.query], trial.corpus()), "path")
        return self._recall(title, trial, "copies", found, trial.items())

    def instructions(self) -> Result:
        trial = Trial(self.folder / "reworded")
        found = _found(trial, "copies", matches_of(trial.items(), trial.corpus(), cwd=trial.query), "bundle")
        files = [f"{task}/{INSTRUCTION}" for task in trial.items()]
        return self._recall("Instruction, one word in five changed", trial, "copies", found, files)

    def patches(self, name: str, corpus: str, title: str) -> Result:
        trial = Trial(self.folder / name)
        found = _found(trial, corpus, _solutions(trial, corpus), "bundle")
        return self._recall(title, trial, corpus, found, _patches_of(trial))

    def unpatched_files(self) -> Result:
        trials = [Trial(self.folder / name) for name in ("patches", "small-patches")]
        found = (_found(trial, "unpatched", _solutions(trial, "unpatched"), "bundle") for trial in trials)
        wrong = [match for each in found for match in each.values()]
        self._note("unpatched file", wrong)
        peer = sum(self._peer_recall(trial, "unpatched", _patches_of(trial)) for trial in trials)
        count, total = len(wrong), sum(len(trial.items()) for trial in trials)
        return Result("Unpatched file reported as the solution", f"{count} of {total}", [str(peer)])

    def unpatched_releases(self) -> Result:
        trial = Trial(self.folder / "releases")
        wrong = _solutions(trial, "unpatched")
        self._note("unpatched repo", wrong)
        count = len({match["bundle"] for match in wrong})
        return Result("Unpatched repo reported as the solution", f"{count} of {len(trial.items())}")

    def unrelated(self) -> Iterator[Result]:
        trial = Trial(self.folder / "unrelated")
        total = len(trial.items())
        peer = sum(map(bool, self._peer(trial, trial.items(), "corpus", _corpus_signatures)))
        matches = matches_of([trial.query], SMALL.parquet())
        # Reversed, so that each file keeps its best match.
        whole = {match["path"]: match for match in reversed(matches) if match["kind"] != "partial"}
        self._note("false alarm", [whole[path] for path in sorted(whole)])

        def share(count: int) -> str:
            return f"{count / total:.2%} ({count} of {total:,})"

        title = "Unrelated files with an exact or near match"
        yield Result(title, share(len(whole)), [f"{peer / total:.2%}"])
        yield Result("Of which only as renamed", str(sum(bool(match.get("renamed")) for match in whole.values())))
        partial = {match["path"] for match in matches} - set(whole)
        yield Result("Unrelated files with only a partial match", share(len(partial)))

    def _recall(self, title: str, trial: Trial, corpus: str, found: dict[int, Match], files: Sequence[str]) -> Result:
        total = len(files)
        for item, path in enumerate(files):
            if item not in found:
                words = words_in((trial.query / path).read_text("utf-8"))
                self.log.append(f"missed\t{trial.folder.name}/{corpus} item {item}\t{path}\t{words} words")
        return Result(
            title,
            f"{len(found) / total:.1%} ({len(found)} of {total})",
            [f"{self._peer_recall(trial, corpus, files) / total:.1%}"],
        )

    def _peer_recall(self, trial: Trial, corpus: str, files: Sequence[str]) -> int:
        def documents() -> np.ndarray:
            from benchmarks.peers.lsh import signatures

            return signatures(json.loads(line)["text"] for line in trial.corpus(corpus).read_bytes().splitlines())

        pairs = zip(trial.holders(corpus), self._peer(trial, files, corpus, documents), strict=True)
        return sum(not rows.isdisjoint(found) for rows, found in pairs)

    def _peer(
        self, trial: Trial, files: Sequence[str], name: str, documents: Callable[[], np.ndarray]
    ) -> list[list[int]]:
        def ask() -> list[list[int]]:
            from benchmarks.peers.lsh import candidates, signatures

            return candidates(signatures((trial.query / path).read_bytes().decode() for path in files), documents())

        if not self.keep_peer:
            return ask()
        kept = cached(
            f"{_peer_cache()}/{self.folder.name}/{trial.folder.name}-{name}",
            lambda folder: (folder / "rows.json").write_text(json.dumps(ask())),
        )
        return list(json.loads((kept / "rows.json").read_bytes()))

    def _note(self, fault: str, matches: Sequence[Match]) -> None:
        for match in matches:
            details = (match.get("bundle"), match["path"], match["kind"], match["containment"], match["document"]["id"])
            self.log.append("\t".join(str(each) for each in (fault, *details) if each is not None))


def _found(trial: Trial, corpus: str, matches: Sequence[Match], key: str) -> dict[int, Match]:
    """By item, a match that names a row with its own copy."""
    items, holders = {name: item for item, name in enumerate(trial.items())}, trial.holders(corpus)
    return {items[match[key]]: match for match in matches if match["document"]["row"] in holders[items[match[key]]]}


def _solutions(trial: Trial, corpus: str) -> list[Match]:
    matches = matches_of(trial.items(), trial.corpus(corpus), cwd=trial.query)
    return [match for match in matches if match["role"] == "solution"]


def _patches_of(trial: Trial) -> list[str]:
    return [f"{task}/{PATCH}" for task in trial.items()]


def _peer_cache() -> str:
    code = (PROJECT / "benchmarks" / "peers" / "lsh.py").read_bytes()
    return f"lsh/{version('datasketch')}-{hashlib.sha256(code).hexdigest()[:12]}"


def _corpus_signatures() -> np.ndarray:
    from benchmarks.peers.lsh import signatures

    def write(folder: Path) -> None:
        shards = files_under(SMALL.parquet())
        texts = (text for shard in shards for text in pq.read_table(shard)["text"].to_pylist())
        np.save(folder / "signatures.npy", signatures(texts))

    return np.asarray(np.load(cached(f"{_peer_cache()}/corpus", write) / "signatures.npy"))
