"""What counts against a bundle. A repo is judged as a whole, by its own code, and any other file by itself."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Literal, get_args

import msgspec
import numpy as np
from msgspec.structs import replace

from bundlekit._corpus.model import Origin
from bundlekit._dedup.common_code import common_by_path, is_source_path, may_hold_libraries
from bundlekit._dedup.evidence import COMMON_KINDS, Evidence, Piece, coverage_of
from bundlekit._dedup.query import Probe, Sketch
from bundlekit._findings.findings import Severity
from bundlekit._report.sections import ApartMatch, Common, CorpusRepo, DocumentRef, Match, MatchRole, Share

ProbeEvidence = Sequence[tuple[Probe, Evidence]]
Doubt = Literal["old-index", "no-paths"]

# The fingerprints that make one source file: of a copy, of a part of a longer file, and of a renamed copy.
_FILE_HITS, _PART_HITS, _RENAMED_HITS = 12, 40, 40
_SMALL_FILE, _PAGE = 0.15, 0.4
_SMALL_TEXT_SIZE = 2048
_FEWEST_OF_A_KIND, _LIBRARY_FILES = 5, 15
_MACHINE_WRITTEN = ("generated", "data", "asset")
_BULK = ("vendored", *_MACHINE_WRITTEN)

SECRET_ROLES = ("instruction", "solution", "tests")

# Documents that name no repo may be of many, and so is the whole corpus. More of each is needed than of one repo.
_UNNAMED_FACTOR, _CORPUS_FACTOR = 1.6, 3
_SOURCES_LISTED = 20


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


def common_kinds(repo: Sequence[Probe], found: ProbeEvidence) -> frozenset[Common]:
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


def doubt(repo: Sequence[Probe], found: ProbeEvidence) -> Doubt | None:
    """What was lacking to be sure of the files that were set apart, where they are enough to change a verdict."""
    apart = [(probe, evidence.common) for probe, evidence in found if not evidence.own]
    if sum(all(piece.is_assumed for piece in pieces) for _, pieces in apart) >= _FEWEST_OF_A_KIND:
        return "old-index"
    kinds = Counter(pieces[0].common for probe, pieces in apart if probe.path is None)
    most = max(kinds["vendored"], kinds["generated"], kinds["boilerplate"])
    return "no-paths" if most >= _FEWEST_OF_A_KIND and 2 * most > sum(map(is_text, repo)) else None


def without_repeated_shapes(found: ProbeEvidence) -> Iterator[tuple[Probe, Evidence]]:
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


def holders_of(found: ProbeEvidence) -> list[Holder]:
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


class Tolerance(msgspec.Struct, frozen=True):
    """A repo fails if more than `repo_share` of its own text is in the corpus, or if one corpus repo holds
    `repo_files` of its source files. Its manifest may exempt `third_party_share` of it.
    """

    repo_share: float = 0.2
    repo_files: int = 5
    third_party_share: float = 0.2


class SketchOverlap(msgspec.Struct):
    """What the scan saw of one sketch. `matches` has each file's, best first, by its entry and path."""

    sketch: Sketch
    matches: dict[tuple[int, str | None], list[Match]] = {}
    apart: list[ApartMatch] = []
    contained: list[tuple[Probe, float]] = []
    """Each probe that counts and was found, with the share of it that the corpus holds."""
    common: list[Probe] = []
    holders: list[Holder] = []
    documents: dict[str | None, DocumentRef] = {}
    """The best of each holder."""
    source_files: float = 0
    """As a holder's, for all of them together."""
    doubt: Doubt | None = None
    sources: list[CorpusRepo] = []
    """The holders, once they are judged."""
    severity: Severity | None = None
    """Of the repo as a whole, if any of its own code was found."""


def severity_of(piece: Piece, role: MatchRole, evidence: Evidence) -> Severity:
    """Of a repo file, what it would be if the repo failed."""
    is_copy = piece.kind != "partial" or (role == "repo" and evidence.coverage >= 0.5)
    return "error" if not piece.is_weak and (is_copy or role in SECRET_ROLES) else "warning"


def judged(seen: SketchOverlap, tolerance: Tolerance) -> SketchOverlap:
    if not seen.holders:
        return seen
    share = found_shares([seen])["repo"]
    by_files = sum(part for probe, part in seen.contained if probe.role == "repo") / share.of_files
    is_a_share = max(by_files, share.by_bytes) > tolerance.repo_share
    if tolerance.repo_share and len(seen.holders) == 1 and seen.holders[0].is_one_passage:
        is_a_share = False
    is_widespread = is_a_share or seen.source_files >= _CORPUS_FACTOR * tolerance.repo_files
    failing = {
        holder.repo
        for holder in seen.holders
        if holder.source_files >= tolerance.repo_files * (1 if holder.repo else _UNNAMED_FACTOR)
    }
    if is_widespread and not failing:
        failing = {seen.holders[0].repo}

    def graded(match: Match, best: list[Match]) -> Match:
        counts = is_widespread or any(each.document.repo in failing for each in best)
        return match if match.role != "repo" or counts else replace(match, severity="warning")

    sources = [
        CorpusRepo(
            repo=seen.documents[holder.repo].repo,
            found=replace(share, files=len({probe.entry for probe, _ in holder.files}), bytes=_bytes(holder.files)),
            common_files=holder.common_files,
            severity="error" if holder.repo in failing else "warning",
            document=seen.documents[holder.repo],
            bundle=seen.sketch.label,
        )
        for holder in seen.holders[:_SOURCES_LISTED]
    ]
    matches = {file: [graded(match, best) for match in best] for file, best in seen.matches.items()}
    return replace(seen, matches=matches, sources=sources, severity="error" if failing else "warning")


def regraded(seen: SketchOverlap, grades: Mapping[Severity, Severity]) -> SketchOverlap:
    """`grades` gives the severity that a policy puts in the place of each."""
    matches = {
        file: [replace(match, severity=grades[match.severity]) for match in best] for file, best in seen.matches.items()
    }
    sources = [replace(source, severity=grades[source.severity]) for source in seen.sources]
    return replace(seen, matches=matches, sources=sources, severity=seen.severity and grades[seen.severity])


def failing_roles(seen: Iterable[SketchOverlap]) -> set[MatchRole]:
    roles: set[MatchRole] = set()
    for each in seen:
        roles.update(best[0].role for best in each.matches.values() if best[0].severity == "error")
        if each.severity == "error":
            roles.add("repo")
    return roles


def found_shares(seen: list[SketchOverlap]) -> dict[MatchRole, Share]:
    """A file that was found counts as one, and for its size times its coverage. Of a repo, only own text counts."""
    counting: defaultdict[MatchRole, list[tuple[Sketch, Probe]]] = defaultdict(list)
    for each in seen:
        common, own = set(map(id, each.common)), {id(probe) for probe, _ in each.contained}
        for probe in each.sketch.probes:
            is_own = probe.role != "repo" or id(probe) in own or (is_text(probe) and id(probe) not in common)
            if is_own and not probe.apart:
                counting[probe.role].append((each.sketch, probe))
    found = [(each.sketch, probe, part) for each in seen for probe, part in each.contained]
    return {
        role: _share([item for item in found if item[1].role == role], counting[role], _size)
        for role in get_args(MatchRole)
        if role in counting
    }


def _bytes(files: list[tuple[Probe, float]]) -> int:
    return round(sum(_size(probe) * part for probe, part in files))


def _size(probe: Probe) -> int:
    """A repo's binary file counts as a file, but its bytes would swamp the text."""
    return probe.size if probe.role != "repo" or is_text(probe) or len(probe.numbers) else 0


def third_party_share(sketches: Iterable[Sketch]) -> Share:
    """Files that never count, such as empty ones, do not thin it out."""
    repo = [
        (sketch, probe)
        for sketch in sketches
        for probe in sketch.probes
        if probe.role == "repo" and probe.apart in (None, "third-party")
    ]
    return _share([(sketch, probe, 1.0) for sketch, probe in repo if probe.apart], repo, attrgetter("size"))


def _share(
    part: list[tuple[Sketch, Probe, float]], whole: list[tuple[Sketch, Probe]], size: Callable[[Probe], int]
) -> Share:
    return Share(
        files=len({(sketch.label, probe.entry) for sketch, probe, _ in part}),
        of_files=len({(sketch.label, probe.entry) for sketch, probe in whole}),
        bytes=round(sum(size(probe) * weight for _, probe, weight in part)),
        of_bytes=sum(size(probe) for _, probe in whole),
    )
