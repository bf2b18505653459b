"""What counts against a bundle. A repo is judged as a whole, and any other file by itself. No I/O."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import get_args

import msgspec
from msgspec.structs import replace

from bundlekit._dedup.evidence import Evidence, Piece
from bundlekit._dedup.own_code import Doubt, Holder, is_text
from bundlekit._dedup.query import Probe, Sketch
from bundlekit._findings.findings import Severity
from bundlekit._report.sections import ApartMatch, CorpusRepo, DocumentRef, Match, MatchRole, Share

SECRET_ROLES = ("instruction", "solution", "tests")

# Documents that name no repo may be of many, and so is the whole corpus. More of each is needed than of one repo.
_UNNAMED_FACTOR, _CORPUS_FACTOR = 1.6, 3
_SOURCES_LISTED = 20


class Tolerance(msgspec.Struct, frozen=True):
    """A repo fails if more than `repo_share` of its own text is in the corpus, or if one corpus repo holds
    `repo_files` of its source files. Its manifest may exempt `third_party_share` of it.
    """

    repo_share: float = 0.2
    repo_files: int = 5
    third_party_share: float = 0.2


class Seen(msgspec.Struct):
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


def judged(seen: Seen, tolerance: Tolerance) -> Seen:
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


def regraded(seen: Seen, grades: Mapping[Severity, Severity]) -> Seen:
    """`grades` gives the severity that a policy puts in the place of each."""
    matches = {
        file: [replace(match, severity=grades[match.severity]) for match in best] for file, best in seen.matches.items()
    }
    sources = [replace(source, severity=grades[source.severity]) for source in seen.sources]
    return replace(seen, matches=matches, sources=sources, severity=seen.severity and grades[seen.severity])


def failing_roles(seen: Iterable[Seen]) -> set[MatchRole]:
    roles: set[MatchRole] = set()
    for each in seen:
        roles.update(best[0].role for best in each.matches.values() if best[0].severity == "error")
        if each.severity == "error":
            roles.add("repo")
    return roles


def found_shares(seen: list[Seen]) -> dict[MatchRole, Share]:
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
