"""From what the scan saw of each target to the matches of each file: one for each document, at its best."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache

import msgspec
import numpy as np

from bundlekit._core.findings import encodable
from bundlekit._core.sections.overlap import ApartMatch, DocumentRef, Kind, Match
from bundlekit._corpus.model import Origin
from bundlekit._dedup.judging import Seen, severity_of
from bundlekit._dedup.query import Query, Target
from bundlekit._dedup.rules import DOCUMENTS_KEPT, kind_of
from bundlekit._dedup.sightings import Sighting, Sightings
from bundlekit._dedup.sketch import Probe, Sketch
from bundlekit._fingerprint.arrays import Hashes
from bundlekit._fingerprint.reference import Located
from bundlekit._fingerprint.scoring import locate

Lines = list[tuple[int, int]]


class _Hit(msgspec.Struct, frozen=True):
    """One probe, seen in one document on one channel."""

    probe: Probe
    target: Target
    sighting: Sighting
    kind: Kind
    containment: float
    documents: int

    def rank(self) -> tuple[float, ...]:
        # In a fingerprint file, a withheld part is one entry with files of several roles.
        gravity = severity_of(self.kind, self.probe.role) != "error", self.probe.role == "repo"
        return *gravity, self.kind != "exact", self.kind != "near", self.target.channel == "blind", -self.containment


def seen_in(
    sketches: list[Sketch], query: Query, targets: list[Target], found: Sightings, *, name_corpus: bool
) -> list[Seen]:
    """For each sketch, its files in the order of their entries."""
    hits: defaultdict[int, defaultdict[tuple[int, str], list[_Hit]]] = defaultdict(lambda: defaultdict(list))
    for sketch, hit in _hits(targets, found):
        hits[id(sketch)][hit.probe.entry, hit.probe.path or ""].append(hit)
    every = [Seen(sketch) for sketch in sketches]
    for seen in every:
        for _, of_file in sorted(hits[id(seen.sketch)].items()):
            ranked = sorted(of_file, key=_Hit.rank)
            if counting := [hit for hit in ranked if not hit.probe.apart]:
                _add_matches(seen, counting, query, name_corpus)
            else:
                seen.apart.append(_apart(ranked[0], seen.sketch.label, name_corpus))
    return every


def _hits(targets: list[Target], found: Sightings) -> Iterator[tuple[Sketch, _Hit]]:
    for index, best in sorted(found.best.items()):
        target, documents = targets[index], max(found.similar[index], found.exact[index], len(best))
        for sighting in best:
            values = len(target.values)
            kind: Kind = "exact" if sighting.is_exact else kind_of(sighting.hits, values, target.channel)
            share = 1.0 if sighting.is_exact else round(min(1.0, sighting.hits / values), 4)
            for sketch, probe in target.probes:
                yield sketch, _Hit(probe, target, sighting, kind, share, documents)


def _add_matches(seen: Seen, ranked: list[_Hit], query: Query, name_corpus: bool) -> None:
    by_document: dict[Origin, _Hit] = {}
    by_probe: dict[int, _Hit] = {}
    for hit in ranked:
        by_document.setdefault(hit.sighting.origin, hit)
        by_probe.setdefault(id(hit.probe), hit)
    seen.contained += [(hit.probe, hit.containment) for hit in by_probe.values()]
    probe, documents = ranked[0].probe, max(len(by_document), *(hit.documents for hit in ranked))
    lines_of = _line_finder(probe, query)
    seen.matches[probe.entry, probe.path] = [
        Match(
            path=probe.path and encodable(probe.path),
            entry=None if probe.path else probe.entry,
            role=hit.probe.role,
            kind=hit.kind,
            containment=hit.containment,
            lines=lines_of(hit) if probe.path else None,
            severity=severity_of(hit.kind, hit.probe.role),
            document=_reference(hit.sighting.origin, name_corpus),
            documents=documents,
            renamed=hit.target.channel == "blind",
            bundle=seen.sketch.label,
        )
        for hit in list(by_document.values())[:DOCUMENTS_KEPT]
    ]


def _apart(hit: _Hit, label: str | None, name_corpus: bool) -> ApartMatch:
    return ApartMatch(
        path=hit.probe.path and encodable(hit.probe.path),
        entry=None if hit.probe.path else hit.probe.entry,
        reason=hit.probe.apart or "tiny",
        kind=hit.kind,
        containment=hit.containment,
        document=_reference(hit.sighting.origin, name_corpus),
        bundle=label,
    )


def _line_finder(probe: Probe, query: Query) -> Callable[[_Hit], Lines]:
    """Only fingerprints of words can be placed. Any other match is given the whole file."""
    text = probe.text() if probe.text else b""
    whole = [(1, text.count(b"\n") + (not text.endswith(b"\n")))] if text else []
    located = lru_cache(1)(lambda: locate(text))

    def lines_of(hit: _Hit) -> Lines:
        if hit.sighting.shared is None or hit.sighting.is_estimate or hit.target.channel != "words":
            return whole
        # What a patch or a trajectory only quotes is in the text, but not in the target.
        shared = np.intersect1d(query.postings.values[hit.sighting.shared], hit.target.values, assume_unique=True)
        return _shared_lines(located(), shared) or whole

    return lines_of


def _shared_lines(located: Located, shared: Hashes) -> Lines:
    """Neighbouring fingerprints that are both shared make one range, as do lines that touch. `shared` is sorted."""
    if not len(shared):
        return []
    places = np.minimum(shared.searchsorted(located.values), len(shared) - 1)
    hits = np.flatnonzero(shared[places] == located.values)
    if not len(hits):
        return []
    first, last = located.first_lines[hits], located.last_lines[hits]
    apart = (np.diff(hits) > 1) & (first[1:] > last[:-1] + 1)
    return list(zip(first[np.append(True, apart)].tolist(), last[np.append(apart, True)].tolist(), strict=True))


def _reference(origin: Origin, name_corpus: bool) -> DocumentRef:
    identity = None if origin.id is None else encodable(origin.id)
    corpus = encodable(origin.source.corpus) if name_corpus else None
    return DocumentRef(encodable(origin.source.name), origin.row, identity, origin.field, corpus)
