"""How much of a repo's own code the corpus holds, and which corpus repos hold it. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from bundlekit._corpus.model import Origin
from bundlekit._dedup.common_paths import common_by_path, is_source_path, may_hold_libraries
from bundlekit._dedup.evidence import COMMON_KINDS, Evidence, Piece, coverage_of
from bundlekit._dedup.query import Probe
from bundlekit._report.sections import Common

Found = Sequence[tuple[Probe, Evidence]]
Doubt = Literal["old-index", "no-paths"]

# The fingerprints that make one source file: of a copy, of a part of a longer file, and of a renamed copy.
_FILE_HITS, _PART_HITS, _RENAMED_HITS = 12, 40, 40
_SMALL_FILE, _PAGE = 0.15, 0.4
_SMALL_TEXT_SIZE = 2048
_FEWEST_OF_A_KIND, _LIBRARY_FILES = 5, 15
_MACHINE_WRITTEN = ("generated", "data", "asset")
_BULK = ("vendored", *_MACHINE_WRITTEN)


class Holder(msgspec.Struct, frozen=True):
    """A corpus repo that holds own code. `repo` is None for all the documents that name none.

    `source_files` weighs the evidence: short files and prose count for a fraction, and repeated text once.
    """

    repo: str | None
    files: list[tuple[Probe, float]]
    """Each file, with the share of it that this repo holds."""
    source_files: float
    is_one_passage: bool
    """Whether all that it holds is a few lines, which is no real share even of a small repo."""
    common_files: int
    best: Origin


def is_text(probe: Probe) -> bool:
    """Known from what a fingerprint file has too. Images would swamp a share by bytes."""
    return bool(len(probe.fingerprints)) or probe.size < _SMALL_TEXT_SIZE


def common_kinds(repo: Sequence[Probe], found: Found) -> frozenset[Common]:
    """The kinds that are common code in this repo. What a repo is mostly made of is its own, whatever it looks like.

    So it is with a library that the corpus holds only inside `vendor/` folders, or a repo of deployment files.
    """
    apart = [(probe, evidence.common[0].common) for probe, evidence in found if not evidence.own and evidence.common]
    if apart and _with_fingerprints(repo) == _with_fingerprints(probe for probe, _ in apart):
        return frozenset()
    disputed = Counter(kind for probe, kind in apart if not _lies_apart(probe, kind))
    files = sum(map(is_text, repo)) - (len(apart) - disputed.total())
    return COMMON_KINDS - {kind for kind, count in disputed.items() if _is_the_substance(kind, count, files)}


def _is_the_substance(kind: Common | None, count: int, files: int) -> bool:
    is_most = 2 * count > files
    if kind == "vendored":
        # A library's own repo has tests and pages too, which nobody vendors.
        return (count > 1 and is_most) or count >= max(_FEWEST_OF_A_KIND, min(files / 5, _LIBRARY_FILES))
    return count >= _FEWEST_OF_A_KIND and is_most


def _with_fingerprints(probes: Iterable[Probe]) -> int:
    return sum(bool(len(probe.fingerprints)) for probe in probes)


def _lies_apart(probe: Probe, kind: Common | None) -> bool:
    """Whether the repo, too, keeps the file among common code. A fingerprint file has no paths to deny it."""
    if kind == "asset":
        return True
    if probe.path is None:
        return kind not in ("configuration", "data")
    if kind == "vendored" and not is_source_path(probe.path):
        return True
    return common_by_path(probe.path) not in (None, "configuration") or may_hold_libraries(probe.path)


def doubt(repo: Sequence[Probe], found: Found) -> Doubt | None:
    """What was lacking to be sure of the files that were set apart, where they are enough to change a verdict."""
    apart = [(probe, evidence.common) for probe, evidence in found if not evidence.own]
    if sum(all(piece.is_assumed for piece in pieces) for _, pieces in apart) >= _FEWEST_OF_A_KIND:
        return "old-index"
    kinds = Counter(pieces[0].common for probe, pieces in apart if probe.path is None)
    most = max(kinds["vendored"], kinds["generated"], kinds["boilerplate"])
    return "no-paths" if most >= _FEWEST_OF_A_KIND and 2 * most > sum(map(is_text, repo)) else None


def without_repeated_shapes(found: Found) -> Iterator[tuple[Probe, Evidence]]:
    """Files written to one pattern, as data classes and routes are, have one shape. Only the first is evidence."""
    counted: set[int] = set()
    for probe, evidence in found:
        shapes = [piece.values for piece in evidence.own if piece.channel == "blind"]
        if probe.role == "repo" and shapes:
            values = set(np.concatenate(shapes).tolist())
            if 2 * len(values & counted) > len(values):
                own = [replace(piece, is_weak=True) if piece.channel == "blind" else piece for piece in evidence.own]
                evidence = replace(evidence, own=sorted(own, key=Piece.rank), coverage=coverage_of(own))
            counted |= values
        yield probe, evidence


def holders_of(found: Found) -> list[Holder]:
    """The one with the most evidence first."""
    pieces: defaultdict[str | None, list[tuple[Probe, list[Piece]]]] = defaultdict(list)
    common: Counter[str | None] = Counter()
    for probe, evidence in found:
        by_repo: defaultdict[str | None, list[Piece]] = defaultdict(list)
        for piece in evidence.own:
            if not piece.is_weak:
                by_repo[piece.origin.repo].append(piece)
        for repo, held in by_repo.items():
            pieces[repo].append((probe, held))
        common.update(() if evidence.own else {piece.origin.repo for piece in evidence.common})
    holders = [
        Holder(
            repo,
            [(probe, coverage_of(held)) for probe, held in files],
            source_files((held for probe, held in files if is_text(probe)), of_one_repo=repo is not None),
            _is_one_passage([piece for _, held in files for piece in held]),
            common[repo],
            max((held[0] for _, held in files), key=lambda piece: len(piece.values)).origin,
        )
        for repo, files in pieces.items()
    ]
    return sorted(holders, key=lambda holder: (-holder.source_files, -len(holder.files), holder.repo or ""))


def _is_one_passage(pieces: list[Piece]) -> bool:
    return all(piece.kind == "partial" for piece in pieces) and sum(len(piece.values) for piece in pieces) < _PART_HITS


def source_files(files: Iterable[Sequence[Piece]], *, of_one_repo: bool) -> float:
    """How many source files' worth of distinct code the pieces of some files are.

    Short files and passages add up only within one repo. Over a whole corpus they are idioms, and grow with its size.
    """
    counted: set[int] = set()
    total = 0.0
    for pieces in files:
        weight = _weight([piece for piece in pieces if _is_telling(piece)], counted, of_one_repo)
        if weight and pieces[0].common == "prose":
            weight *= _PAGE
        elif weight and all(piece.sighting.common in _MACHINE_WRITTEN for piece in pieces):
            weight *= _SMALL_FILE
        total += weight
    return total


def _is_telling(piece: Piece) -> bool:
    """Two long texts, such as bundles or tables, share a few lines by chance."""
    if piece.is_weak:
        return False
    is_chance = 10 * len(piece.values) < piece.of_values and 4 * len(piece.values) < piece.sighting.length
    return piece.kind != "partial" or not (is_chance or piece.sighting.common in _BULK)


def _weight(pieces: list[Piece], counted: set[int], of_one_repo: bool) -> float:
    """One at most, unless the file is several corpus files joined."""
    if pieces and not any(len(piece.values) for piece in pieces):
        return _SMALL_FILE
    words: list[int] = []
    renamed = 0.0
    for piece in pieces:
        values = piece.values.tolist()
        new = len(values) - len(counted.intersection(values))
        counted.update(values)
        if 2 * new < len(values):
            continue
        if piece.channel == "blind":
            renamed += new / _RENAMED_HITS
        else:
            words.append(new)
    is_copy = coverage_of([piece for piece in pieces if piece.channel == "words"]) >= 0.5
    parts = sum(new >= _PART_HITS for new in words)
    if is_copy:
        share = sum(words) / _FILE_HITS
        plain = share if share >= 1 or of_one_repo else min(share, _SMALL_FILE)
    elif of_one_repo:
        plain = max(words, default=0) / _PART_HITS
    else:
        plain = parts = min(1, parts)
    return max(min(1.0, max(plain, renamed)), parts)
