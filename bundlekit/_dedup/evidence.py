"""What the corpus holds of one probe, across all its documents, with common code taken out.

Only the corpus decides what is common, by a document's path and text. So moving a file, or adding to it, hides nothing.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import get_args

import msgspec
import numpy as np

from bundlekit._corpus.model import Origin
from bundlekit._dedup.common_code import HEAD_SIZE, common_by_path, common_by_text, is_source_path
from bundlekit._dedup.query import Probe, Target
from bundlekit._dedup.rules import Channel, hits_needed, kind_of
from bundlekit._dedup.scan import Sighting, Sightings
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, among
from bundlekit._report.sections import Common, CommonCode, Kind, MatchRole

COMMON_KINDS: frozenset[Common] = frozenset(get_args(CommonCode))

_STOCK_KINDS = ("vendored", "ui-kit")
_YAML = (".yml", ".yaml")
_PLACED: tuple[Channel, ...] = ("words", "blind")
_SHINGLES_PER_FINGERPRINT = 4
_SHORT_DOCUMENT, _LONG_DOCUMENT = 100, 300
# Shorter stretches of code have one shape by chance: getters, routes, schemas and tables of test cases.
_SURE_RENAMED_HITS = 12
_SURE_RENAMED_SECRET_HITS = 40


class Piece(msgspec.Struct, frozen=True):
    """What one document holds of a probe, on one channel. `values` are empty where the channel does not name them."""

    sighting: Sighting
    channel: Channel
    kind: Kind
    containment: float
    values: Hashes
    of_values: int
    common: Common | None
    """What the document is, if that says what this piece is."""
    is_assumed: bool
    """Whether `common` was read from the bundle's own file, and so is only the vendor's word."""
    is_weak: bool
    """Whether two people could have written it alike. It is shown, and counts for nothing."""

    @property
    def origin(self) -> Origin:
        return self.sighting.origin

    def rank(self) -> tuple[float, ...]:
        return self.is_weak, self.kind != "exact", self.kind != "near", self.channel == "blind", -self.containment


class Evidence(msgspec.Struct, frozen=True):
    """The pieces of a probe, best first. `coverage` is the share of it that the `own` ones hold together."""

    own: list[Piece]
    common: list[Piece]
    coverage: float
    documents: int


def evidence_of(
    probe: Probe, targets: Mapping[int, Target], found: Sightings, known: Hashes, kinds: Collection[Common]
) -> Evidence:
    """`targets` are those of the probe, by number. `known` are the query's values, and `kinds` those set apart."""
    pieces = [piece for number, target in targets.items() for piece in _pieces(probe, target, number, found, known)]
    pieces.sort(key=Piece.rank)
    common = [piece for piece in pieces if piece.common in kinds and _is_excused(piece, probe.role)]
    own = sorted(_own(pieces, common, known), key=Piece.rank) if common else pieces
    documents = max(max(found.similar[number], found.exact[number]) for number in targets)
    return Evidence(own, common, coverage_of(own), documents)


def coverage_of(pieces: Sequence[Piece]) -> float:
    """The share of a probe that the pieces hold together, on the channel that finds the most."""
    strong = [piece for piece in pieces if not piece.is_weak]
    shares = [piece.containment for piece in strong if not len(piece.values)]
    for channel in _PLACED:
        if placed := [piece for piece in strong if piece.channel == channel and len(piece.values)]:
            shares.append(len(np.unique(np.concatenate([piece.values for piece in placed]))) / placed[0].of_values)
    return max(shares, default=0.0)


def _pieces(probe: Probe, target: Target, number: int, found: Sightings, known: Hashes) -> Iterator[Piece]:
    count, channel = len(target.values), target.channel
    sure_hits = _SURE_RENAMED_HITS if probe.role == "repo" else _SURE_RENAMED_SECRET_HITS
    sightings: dict[Origin, Sighting] = {}
    for each in (*found.best.get(number, ()), *found.cover.get(number, ())):
        sightings.setdefault(each.origin, each)
    for sighting in sightings.values():
        hits = min(sighting.hits, count)
        values = target.values if channel in _PLACED else NO_HASHES
        if sighting.shared is not None:
            values = values[among(values, np.sort(known[sighting.shared]))]
        kind: Kind = "exact" if sighting.is_exact else kind_of(hits, count, channel)
        path = _path_of(sighting.origin)
        common = common_by_path(path) or _by_text(sighting, channel, kind)
        if path.endswith(_YAML) and common == "configuration" and sighting.length > _LONG_DOCUMENT:
            common = sighting.common  # It may be a data set, with any text inside.
        is_assumed = False
        if not (common or sighting.length) and probe.role == "repo" and probe.text:
            # A table of hashes and an index of version 1 do not describe their documents. An exact copy is the file.
            common, is_assumed = common_by_text(probe.text()[:HEAD_SIZE]), kind != "exact"
        if common in ("prose", "data") and is_source_path(path):
            common = None
        share = 1.0 if sighting.is_exact else hits / count
        is_weak = channel == "blind" and hits < sure_hits
        yield Piece(sighting, channel, kind, share, values, count, common, is_assumed, is_weak)


def _path_of(origin: Origin) -> str:
    return origin.path or (origin.id if origin.id and "/" in origin.id else "")


def _by_text(sighting: Sighting, channel: Channel, kind: Kind) -> Common | None:
    """The start of a long document says little of a small part of it: it may be many files joined."""
    is_described = sighting.length <= _SHORT_DOCUMENT or (sighting.common, kind) == ("lock-file", "partial")
    return sighting.common if is_described or _is_most_of_document(sighting, channel, 3) else None


def _is_most_of_document(sighting: Sighting, channel: Channel, parts: int) -> bool:
    hits = sighting.hits if channel in _PLACED else sighting.hits // _SHINGLES_PER_FINGERPRINT
    return sighting.is_exact or 0 < sighting.length <= parts * hits


def _is_excused(piece: Piece, role: MatchRole) -> bool:
    """A solution or a test is excused only for a stock file that it brings along whole."""
    if role in ("repo", "trajectory", "other") or piece.common == "lock-file":
        return True
    is_stock = piece.common in _STOCK_KINDS
    if role == "tests":
        # A library's tests are vendored with it, and cases may be written in YAML. A runner's settings are stock.
        path = _path_of(piece.origin)
        is_settings = common_by_path(path) in ("configuration", "boilerplate") and not path.endswith(_YAML)
        is_stock = is_settings or piece.sighting.common in _STOCK_KINDS
    return is_stock and role != "instruction" and _is_most_of_document(piece.sighting, piece.channel, 2)


def _own(pieces: list[Piece], common: list[Piece], known: Hashes) -> Iterator[Piece]:
    """What one document shows to be common is taken out of the others.

    But a copy that a repo keeps as its own code stays, unless more of the other repos keep it as common code.
    """
    others = [piece for piece in pieces if all(piece.origin != each.origin for each in common)]
    homes = {piece.origin.repo for piece in others if piece.origin.repo and _is_a_source_file(piece)}
    if len({piece.origin.repo for piece in common} - homes) <= len(homes):
        yield from (piece for piece in others if piece.origin.repo in homes)
        others = [piece for piece in others if piece.origin.repo not in homes]
    if any(piece.kind == "exact" or piece.channel not in _PLACED for piece in common):
        return
    taken = np.unique(known[np.concatenate([piece.sighting.shared for piece in common])])
    for piece in others:
        left = piece.values[~among(piece.values, taken)]
        if len(left) >= hits_needed(piece.of_values, piece.channel):
            yield msgspec.structs.replace(piece, values=left)


def _is_a_source_file(piece: Piece) -> bool:
    is_whole = _is_most_of_document(piece.sighting, piece.channel, 3)
    return is_whole and not piece.is_weak and is_source_path(_path_of(piece.origin))
