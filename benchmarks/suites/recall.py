"""How many planted copies `dedup` finds and how many unrelated files it fails, beside MinHash-LSH."""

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

from benchmarks.data.cache import PROJECT, cache_root, cached, files_under
from benchmarks.data.corpus import SMALL
from benchmarks.planting.sets import HELD_OUT_SET, TUNING, PackageSet
from benchmarks.planting.sources import words_in
from benchmarks.planting.trials import KINDS, PATCH, Kind, Trial
from benchmarks.race import Settings
from benchmarks.results import Result, Section
from benchmarks.scanning import Match, matches_of

PATCH_TRIALS = (
    ("patches", "patched", "Patch, where the corpus has the patched file", 93),
    ("patches", "patch", "Patch, where the corpus has the patch", 93),
    ("small-patches", "patched", "Small patch, where the corpus has the patched file", None),
)
MOST_FALSE_ALARMS = 0.5


def measure(settings: Settings) -> list[Section]:
    if settings.quick:
        return [_section(TUNING, settings)]
    # Nothing here is timed, so the sets run side by side, once what they share is in the cache.
    SMALL.folder()
    _corpus_signatures()
    with ProcessPoolExecutor(2) as pool:
        return list(pool.map(_section, [TUNING, HELD_OUT_SET], repeat(settings)))


def _section(packages: PackageSet, settings: Settings) -> Section:
    run = _Run(packages.trials(), keep_peer=settings.quick)
    results = [
        *map(run.copies, KINDS),
        *(run.patches(*trial) for trial in (PATCH_TRIALS[:1] if settings.quick else PATCH_TRIALS)),
        run.unpatched_files(),
        *([] if settings.quick else [run.unpatched_releases()]),
        *run.unrelated(),
    ]
    log = cache_root() / "logs" / f"recall-{packages.name}-{time.strftime('%Y%m%d-%H%M%S')}.log"
    log.parent.mkdir(exist_ok=True)
    log.write_text("".join(f"{line}\n" for line in run.log), "utf-8")
    print(f"misses and false alarms: {log}\ninputs: {run.folder}", file=sys.stderr)
    names = ", ".join(f"`{package.name}`" for package in packages.packages)
    return Section(f"Recall on the {packages.name} packages", f"{names}.", results, peer="MinHash-LSH")


@dataclass
class _Run:
    folder: Path
    keep_peer: bool
    log: list[str] = field(default_factory=list)

    def copies(self, kind: Kind) -> Result:
        trial = Trial(self.folder / kind.name)
        matches = matches_of([trial.query], trial.corpus(), *kind.options)
        found = _of_own_copy(trial, matches, "path")
        return self._recall(kind.title, kind.target, trial, trial.corpus(), found, trial.items())

    def patches(self, name: str, corpus: str, title: str, target: float | None) -> Result:
        trial = Trial(self.folder / name)
        found = _of_own_copy(trial, _solutions(trial, corpus), "bundle")
        return self._recall(title, target, trial, trial.corpus(corpus), found, _patches_of(trial))

    def unpatched_files(self) -> Result:
        trials = [Trial(self.folder / name) for name in ("patches", "small-patches")]
        wrong = [match for trial in trials for match in _of_own_copy(trial, _solutions(trial, "unpatched"), "bundle")]
        self._note("unpatched file", wrong)
        peer = sum(self._peer_recall(trial, trial.corpus("unpatched"), _patches_of(trial)) for trial in trials)
        count, total = len({match["bundle"] for match in wrong}), sum(len(trial.items()) for trial in trials)
        return Result("Unpatched file reported as the solution", f"{count} of {total}", "0", not count, str(peer))

    def unpatched_releases(self) -> Result:
        trial = Trial(self.folder / "releases")
        wrong = _solutions(trial, "unpatched")
        self._note("unpatched repo", wrong)
        count = len({match["bundle"] for match in wrong})
        return Result("Unpatched repo reported as the solution", f"{count} of {len(trial.items())}", "0", not count)

    def unrelated(self) -> Iterator[Result]:
        trial = Trial(self.folder / "unrelated")
        total = len(trial.items())
        peer = sum(map(bool, self._peer(trial, trial.items(), "corpus", _corpus_signatures)))
        for title, options in (("Unrelated files that fail", []), ("The same, `--renamed`", ["--renamed"])):
            matches = matches_of([trial.query], SMALL.parquet(), *options)
            # Reversed, so that each file keeps its best match.
            failed = {match["path"]: match for match in reversed(matches) if match["severity"] == "error"}
            self._note(" ".join(["false alarm", *options]), [failed[path] for path in sorted(failed)])
            met = 100 * len(failed) <= MOST_FALSE_ALARMS * total
            value = f"{len(failed) / total:.2%} ({len(failed)} of {total:,})"
            yield Result(title, value, f"≤ {MOST_FALSE_ALARMS}%", met, f"{peer / total:.2%}")
            if not options:
                warned = len({match["path"] for match in matches} - set(failed))
                warnings = Result(
                    "Unrelated files with only a warning", f"{warned / total:.2%} ({warned} of {total:,})"
                )
        yield warnings

    def _recall(
        self, title: str, target: float | None, trial: Trial, corpus: Path, found: list[Match], files: Sequence[str]
    ) -> Result:
        rows, total = {match["document"]["row"] for match in found}, len(files)
        for row, path in enumerate(files):
            if row not in rows:
                words = words_in((trial.query / path).read_text("utf-8"))
                self.log.append(f"missed\t{trial.folder.name}/{corpus.name} row {row}\t{path}\t{words} words")
        return Result(
            title,
            f"{len(rows) / total:.1%} ({len(rows)} of {total})",
            f"≥ {target}%" if target else "",
            100 * len(rows) >= target * total if target else None,
            f"{self._peer_recall(trial, corpus, files) / total:.1%}",
        )

    def _peer_recall(self, trial: Trial, corpus: Path, files: Sequence[str]) -> int:
        def documents() -> np.ndarray:
            from benchmarks.peers.lsh import signatures

            return signatures(json.loads(line)["text"] for line in corpus.read_bytes().splitlines())

        return sum(row in found for row, found in enumerate(self._peer(trial, files, corpus.stem, documents)))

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


def _of_own_copy(trial: Trial, matches: Sequence[Match], key: str) -> list[Match]:
    items = trial.items()
    return [match for match in matches if items[match["document"]["row"]] == match[key]]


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
