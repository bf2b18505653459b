"""Score the documents of one index segment against a query's targets."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from bundlekit._dedup.index_segment import (
    COUNT,
    DIGEST,
    NO_DIGEST,
    ROW,
    SOURCE,
    Label,
    Segment,
    Shape,
    Tier,
    look_up,
    low_bits,
    short_digest,
)
from bundlekit._dedup.query import Query, Target
from bundlekit._dedup.rules import DOCUMENTS_KEPT, FEWEST, Channel
from bundlekit._fingerprint import minhash
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, Indexes, Numbers, expanded, portions, run_starts, runs_in
from bundlekit._fingerprint.scoring import Postings
from bundlekit._util.workers import cached_property

CHANNELS: tuple[Channel, ...] = ("words", "blind")
"""Those that an index can answer."""

_PORTION = 1 << 20
_LAST_RANK = 0xFFFFFFFF


class Hit(msgspec.Struct, frozen=True, gc=False):
    """`shared` is as in a `Sighting`, so None for an exact copy. With `new`, it may be of the target's cover."""

    target: int
    document: int
    hits: int = 0
    shared: Numbers | None = None
    new: Numbers | None = None


class Ranking:
    """The order of a segment's documents. *Twins*, such as the members of a cell's archive, are listed as one."""

    def __init__(self, columns: Indexes, ranks: Indexes, labels: Callable[[], list[Label]]) -> None:
        self.ranks, self._columns, self._labels = ranks[columns[SOURCE]], columns, labels
        self.twins = np.zeros(len(self.ranks), np.int64)
        """A number that twins share, and 0 for any other document."""

    def find_twins(self, documents: Indexes) -> None:
        rows = list(zip(*(self._columns[each, documents].tolist() for each in (SOURCE, ROW)), strict=True))
        if len(set(rows)) == len(rows):
            return
        labels, first = self._labels(), dict[object, int]()
        for document, row in zip(documents.tolist(), rows, strict=True):
            if (twin := first.setdefault((row, labels[document][:-1]), document)) != document:
                self.twins[document] = self.twins[twin] = twin + 1

    def best(self, targets: Indexes, hits: Indexes, documents: Indexes) -> Indexes:
        """The places of each target's best few."""
        order = np.lexsort((documents, self.ranks[documents], -hits, targets))
        if len(shared := np.flatnonzero(twins := self.twins[documents[order]])):
            _, firsts = np.unique(targets[order[shared]] << 32 | twins[shared], return_index=True)
            order = np.delete(order, np.delete(shared, firsts))
        ordered = targets[order]
        best: Indexes = order[np.arange(len(order)) - ordered.searchsorted(ordered) < DOCUMENTS_KEPT]
        return best


class Lookup:
    """`exact` and `similar` count, for each target, every document that was found, not only the best."""

    def __init__(self, query: Query, targets: list[Target]) -> None:
        self.exact: Counter[int] = Counter()
        self.similar = np.zeros(len(targets), np.int64)
        self._query, self._targets = query, targets
        self._by_digest: defaultdict[int, set[int]] = defaultdict(set)
        for digest, numbers in query.by_any_digest.items():
            self._by_digest[short_digest(digest)].update(numbers)
        self._by_digest.pop(NO_DIGEST, None)
        self._sorted_keys: dict[Shape, tuple[Indexes, Indexes]] = {}
        self._scorer = _SegmentScorer(
            query.postings, np.array([target.channel in CHANNELS for target in targets], np.bool_)
        )

    def in_segment(self, segment: Segment, columns: Indexes, ranking: Ranking) -> Iterator[Hit]:
        """At least the best documents of each target, and its cover. Ties go as in a direct scan."""
        yield from self.copies(columns[DIGEST], ranking.ranks, ranking)
        pairs = [np.empty(0, np.int64)]
        for tier in segment.tiers if len(self._query.postings.values) else ():
            if tier.shape[0] == "minhash":
                yield from self._resembling(tier, columns[COUNT], ranking)
            elif tier.shape[0] == "words" or self._query.blind:
                pairs.append(self._shared_values(tier))
        held = np.sort(np.concatenate(pairs))
        yield from self._containing(*np.divmod(held[run_starts(held)], 1 << 32), ranking)

    def copies(self, digests: Indexes, ranks: Indexes, ranking: Ranking | None = None) -> Iterator[Hit]:
        """Whole files have no twins, and so need no `ranking`."""
        same = np.flatnonzero(np.isin(digests, np.fromiter(self._by_digest, np.int64)))
        same = same[np.argsort(ranks[same], kind="stable")]
        if ranking:
            ranking.find_twins(same)
        listed: defaultdict[int, set[int]] = defaultdict(set)
        for document, digest in zip(same.tolist(), digests[same].tolist(), strict=True):
            for target in self._by_digest[digest]:
                self.exact[target] += 1
                if len(listed[target]) < DOCUMENTS_KEPT:
                    listed[target].add((ranking and int(ranking.twins[document])) or document + 1)
                    yield Hit(target, document)

    def _containing(self, documents: Indexes, places: Indexes, ranking: Ranking) -> Iterator[Hit]:
        """Each of the `documents` has the value at that place in the postings. Both are sorted."""
        starts, sizes = runs_in(documents)
        stops, enough = starts + sizes, np.flatnonzero(sizes >= min(FEWEST[each] for each in CHANNELS))
        if not len(enough):
            return
        documents = documents[starts]
        ranks = ranking.ranks[documents]
        ranking.find_twins(documents[enough])
        shared = cache(lambda run: places[starts[run] : stops[run]].astype(np.uint32))
        # Documents that share the very same fingerprints, as those with one header do, are scored once. Twins are kept
        # apart from the rest, so that passing over a twin never passes over another document.
        sums = np.add.reduceat(self._scorer.scattered[places], starts) + ranking.twins[documents].view(np.uint64)
        enough = enough[np.lexsort((ranks[enough], sums[enough]))]
        firsts, alike = runs_in(sums[enough])
        order = np.lexsort((enough[firsts], ranks[enough[firsts]]))
        firsts, alike = firsts[order], alike[order]
        leaders = enough[firsts]
        numbers, at = expanded(starts[leaders], stops[leaders])
        for kinds, targets, hits, new in self._scorer.scores(numbers, places[at], ranks[leaders]):
            np.add.at(self.similar, targets, alike[kinds])
            for place, brought in new.items():
                run = int(leaders[kinds[place]])
                yield Hit(int(targets[place]), int(documents[run]), int(hits[place]), shared(run), brought)
            best = ranking.best(targets, hits, documents[leaders[kinds]])
            first = firsts[kinds[best]]
            pairs, chosen = expanded(first, first + np.minimum(alike[kinds[best]], DOCUMENTS_KEPT))
            runs, targets, hits = enough[chosen], targets[best][pairs], hits[best][pairs]
            for place in ranking.best(targets, hits, documents[runs]).tolist():
                run = int(runs[place])
                yield Hit(int(targets[place]), int(documents[run]), int(hits[place]), shared(run))

    def _shared_values(self, tier: Tier) -> Indexes:
        """Each document, above the low 32 bits, and each place in the postings whose value it has."""
        if tier.inverted is None:
            raise ValueError("a tier has no fingerprints")
        members, (places, keys) = tier.documents(), self._keys(tier.shape)
        asked, owners = look_up(tier.inverted, len(members), keys)
        return members[owners] << 32 | places[asked]

    def _keys(self, shape: Shape) -> tuple[Indexes, Indexes]:
        """The places of a channel's values, and their keys. In that order, a tier is read from end to end."""
        if shape not in self._sorted_keys:
            postings, (channel, bits) = self._query.postings, shape
            on_channel = np.array([target.channel == channel for target in self._targets])
            groups = np.logical_or.reduceat(on_channel[postings.members], postings.group_starts[:-1].astype(np.int64))
            places = np.flatnonzero(groups[postings.group_of])
            keys = low_bits(postings.values[places], bits)
            order = np.argsort(keys)
            self._sorted_keys[shape] = places[order], keys[order]
        return self._sorted_keys[shape]

    def _resembling(self, tier: Tier, counts: Indexes, ranking: Ranking) -> Iterator[Hit]:
        """The hits are estimated, from the similarity and the sizes of the two sets."""
        numbers, sizes, signatures = self._signed
        members, postings = tier.documents(), self._query.postings
        kept = np.empty((3, 0), np.int64)
        for left, right, jaccard in minhash.similar(
            minhash.truncated(signatures, tier.shape[1]), tier.signature_rows()
        ):
            targets, documents, ours = numbers[left], members[right], sizes[left]
            theirs = counts[documents]
            hits = np.minimum(np.rint(jaccard / (1 + jaccard) * (ours + theirs)), np.minimum(ours, theirs))
            found = np.stack([targets, hits.astype(np.int64), documents])[:, hits >= postings.needed[targets]]
            if found.size:
                np.add.at(self.similar, found[0], 1)
                kept = np.hstack([kept, found])
                ranking.find_twins(np.unique(kept[2]))
                kept = kept[:, ranking.best(*kept)]
        for target, count, document in kept.T.tolist():
            # Always the first few, so that several estimates together never come to more than the best one.
            shared = postings.find(self._targets[target].values)[:count]
            yield Hit(target, document, count, shared)
            yield Hit(target, document, count, shared, shared)

    @cached_property
    def _signed(self) -> tuple[Indexes, Indexes, minhash.Signatures]:
        """The targets that have a signature, their sizes and the signatures. Two empty sets would look alike."""
        signed = {
            n: each.values for n, each in enumerate(self._targets) if each.channel == "words" and len(each.values)
        }
        sizes = np.array([len(values) for values in signed.values()], np.int64)
        values = np.concatenate([NO_HASHES, *signed.values()])
        return np.fromiter(signed, np.int64), sizes, minhash.signatures(values, sizes)


class _Scored(NamedTuple):
    """Each document and each target that it has enough of, sorted, with the hits.

    `new` is by place in those arrays, and has the target's places that no earlier such document held.
    """

    documents: Indexes
    targets: Indexes
    hits: Indexes
    new: dict[int, Numbers]


class _SegmentScorer:
    """For one search. Only the `wanted` targets are scored.

    A *slot* is one value of one target. A *holding* is what one document has of one group of the postings, and it
    makes a *claim* on each target of that group.
    """

    def __init__(self, postings: Postings, wanted: NDArray[np.bool_]) -> None:
        self._postings, self._wanted = postings, wanted
        self._group_starts = postings.group_starts.astype(np.int64)
        self._slots = np.append(0, np.cumsum(np.diff(self._group_starts)[postings.group_of]))
        self._leads = np.zeros(self._slots[-1], np.uint32)
        """For each slot, how far the rank of its earliest holder lies before the last one."""

    @cached_property
    def scattered(self) -> Hashes:
        """For each place, a number so unrelated to the others that a sum of some tells which they were."""
        return np.random.PCG64(0).random_raw(len(self._postings.values))

    def scores(self, documents: Indexes, places: Indexes, ranks: Indexes) -> Iterator[_Scored]:
        """Each of the `documents` holds the value at that place. They are numbered in the order of their `ranks`."""
        postings, count = self._postings, len(self._wanted)
        keys = documents << 32 | postings.group_of[places]
        order = np.argsort(keys, kind="stable")
        places, (starts, sizes) = places[order], runs_in(keys[order])
        holders, groups = np.divmod(keys[order[starts]], 1 << 32)
        first, last = self._group_starts[groups], self._group_starts[groups + 1]
        contents = np.add.reduceat(self.scattered[places], starts)
        for portion in portions(np.bincount(holders, last - first).astype(np.int64), _PORTION):
            part = slice(holders.searchsorted(portion.start), holders.searchsorted(portion.stop))
            holdings, members = expanded(first[part], last[part])
            holdings += part.start
            claims = (holders[holdings] - portion.start) * count + postings.members[members]
            cells, hits = _totals(claims, sizes[holdings], (portion.stop - portion.start) * count)
            scored, targets = np.divmod(cells, count)
            enough = (hits >= postings.needed[targets]) & self._wanted[targets]
            cells, won = cells[enough], [np.empty(0, np.int64)]
            live = _unrepeated(np.flatnonzero(np.isin(claims, cells)), contents[part], (last - first)[part])
            for piece in portions(sizes[holdings[live]], _PORTION):
                own = holdings[chosen := live[piece]]
                which, at = expanded(starts[own], starts[own] + sizes[own])
                slots = self._slots[places[at]] + (members[chosen] - first[own])[which]
                taken = self._take(slots, ranks[holders[own]][which])
                won.append(cells.searchsorted(claims[chosen])[which[taken]] << 32 | places[at[taken]])
            yield _Scored(scored[enough] + portion.start, targets[enough], hits[enough], _by_cell(np.concatenate(won)))

    def _take(self, slots: Indexes, ranks: Indexes) -> Indexes:
        """Which of these come before every holder so far. Of equal ranks, the one that was met first stays."""
        leads = _LAST_RANK - ranks
        ahead = np.flatnonzero(leads > self._leads[slots])
        taken: Indexes = ahead[np.unique(slots[ahead], return_index=True)[1]]
        self._leads[slots[taken]] = leads[taken]
        return taken


def _unrepeated(claims: Indexes, contents: Hashes, widths: Indexes) -> Indexes:
    """Drop claims that repeat an equal holding's claim on the same target: they can bring nothing new.

    So a header that thousands of documents share is not gone through value by value.
    """
    _, examples, kinds = np.unique(contents, return_index=True, return_inverse=True)
    offsets = np.cumsum(widths) - widths
    shifts = np.repeat(offsets[examples][kinds] - offsets, widths)
    earliest = np.full(len(shifts), len(shifts))
    np.minimum.at(earliest, claims + shifts[claims], claims)
    return np.sort(earliest[earliest < len(shifts)])


def _by_cell(pairs: Indexes) -> dict[int, Numbers]:
    cells, places = np.divmod(np.sort(pairs), 1 << 32)
    runs = zip(*(each.tolist() for each in runs_in(cells)), strict=True)
    return {int(cells[start]): places[start : start + size].astype(np.uint32) for start, size in runs}


def _totals(cells: Indexes, amounts: Indexes, size: int) -> tuple[Indexes, Indexes]:
    """The distinct `cells`, which are below `size`, and the sum of the amounts of each."""
    if size > 4 * len(cells):
        distinct, places = np.unique(cells, return_inverse=True)
        return distinct, np.bincount(places, amounts).astype(np.int64)
    sums = np.bincount(cells, amounts)
    distinct = np.flatnonzero(sums)
    return distinct, sums[distinct].astype(np.int64)
