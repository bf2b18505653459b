"""Looking for a query's targets in one segment."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from bundlekit._core.caching import cached_property
from bundlekit._dedup.index import minhash
from bundlekit._dedup.index.inverted import look_up, low_bits
from bundlekit._dedup.index.segment import COUNT, DIGEST, NO_DIGEST, ROW, SOURCE, Label, Segment, Tier, short
from bundlekit._dedup.query import Query, Target
from bundlekit._dedup.rules import DOCUMENTS_KEPT, FEWEST
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, Indexes, Numbers, expanded, portions, runs_in

_PORTION = 1 << 20


class Hit(msgspec.Struct, frozen=True, gc=False):
    """`shared` is as in a `Sighting`, so None for an exact copy."""

    target: int
    document: int
    hits: int = 0
    shared: Numbers | None = None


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
            if (twin := first.setdefault((row, labels[document]), document)) != document:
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
            self._by_digest[short(digest)].update(numbers)
        self._by_digest.pop(NO_DIGEST, None)
        self._sorted_keys: dict[int, tuple[Indexes, Indexes]] = {}

    def in_segment(self, segment: Segment, columns: Indexes, ranking: Ranking) -> Iterator[Hit]:
        """At least the best documents of each target. Of equal ones, those that a direct scan would meet first."""
        yield from self.copies(columns[DIGEST], ranking.ranks, ranking)
        for tier in segment.tiers if len(self._query.postings.values) else ():
            if tier.shape[0] == "minhash":
                yield from self._resembling(tier, columns[COUNT], ranking)
            elif tier.shape[0] == "words" or self._query.blind:
                yield from self._containing(tier, ranking)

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

    def _containing(self, tier: Tier, ranking: Ranking) -> Iterator[Hit]:
        documents, places = self._shared_values(tier)
        starts, sizes = runs_in(documents)
        stops, enough = starts + sizes, np.flatnonzero(sizes >= min(FEWEST.values()))
        if not len(enough):
            return
        ranking.find_twins(documents[starts[enough]])
        # Documents that share the very same fingerprints, as those with one header do, are scored once. Twins are kept
        # apart from the rest, so that passing over a twin never passes over another document.
        sums = np.add.reduceat(self._scattered[places], starts) + ranking.twins[documents[starts]].view(np.uint64)
        enough = enough[np.lexsort((ranking.ranks[documents[starts[enough]]], sums[enough]))]
        firsts, alike = runs_in(sums[enough])
        on_channel = np.array([target.channel == tier.shape[0] for target in self._targets])
        for kinds, targets, hits in self._scores(places, starts[enough[firsts]], stops[enough[firsts]]):
            wanted = on_channel[targets]
            kinds, targets, hits = kinds[wanted], targets[wanted], hits[wanted]
            np.add.at(self.similar, targets, alike[kinds])
            leaders = documents[starts[enough[firsts[kinds]]]]
            best = ranking.best(targets, hits, leaders)
            first = firsts[kinds[best]]
            pairs, chosen = expanded(first, first + np.minimum(alike[kinds[best]], DOCUMENTS_KEPT))
            runs, targets, hits = enough[chosen], targets[best][pairs], hits[best][pairs]
            owners = documents[starts[runs]]
            for place in ranking.best(targets, hits, owners).tolist():
                shared = places[starts[runs[place]] : stops[runs[place]]].astype(np.uint32)
                yield Hit(int(targets[place]), int(owners[place]), int(hits[place]), shared)

    def _shared_values(self, tier: Tier) -> tuple[Indexes, Indexes]:
        """Each document and each place in the postings whose value it has, sorted."""
        if tier.inverted is None:
            raise ValueError("a tier has no fingerprints")
        members, (order, keys) = tier.documents(), self._keys(tier.shape[1])
        asked, owners = look_up(tier.inverted, len(members), keys)
        pairs = np.sort(members[owners] << 32 | order[asked])
        return pairs >> 32, pairs & 0xFFFFFFFF

    def _keys(self, bits: int) -> tuple[Indexes, Indexes]:
        """In their own order, they are looked up from one end of a tier to the other."""
        if bits not in self._sorted_keys:
            keys = low_bits(self._query.postings.values, bits)
            order = np.argsort(keys)
            self._sorted_keys[bits] = order, keys[order]
        return self._sorted_keys[bits]

    def _scores(self, places: Indexes, starts: Indexes, stops: Indexes) -> Iterator[tuple[Indexes, Indexes, Indexes]]:
        """Each run of `places` and each target that it has enough of, with the hits."""
        postings, count = self._query.postings, len(self._targets)
        runs, at = expanded(starts, stops)
        pairs, repeats = np.unique(runs << 32 | postings.group_of[places[at]], return_counts=True)
        runs, groups = pairs >> 32, pairs & 0xFFFFFFFF
        first, last = (postings.group_starts[groups + step].astype(np.int64) for step in (0, 1))
        for portion in portions(np.bincount(runs, last - first).astype(np.int64), _PORTION):
            part = slice(runs.searchsorted(portion.start), runs.searchsorted(portion.stop))
            which, members = expanded(first[part], last[part])
            cells = (runs[part][which] - portion.start) * count + postings.members[members]
            cells, hits = _totals(cells, repeats[part][which], (portion.stop - portion.start) * count)
            scored, targets = np.divmod(cells, count)
            enough = hits >= postings.needed[targets]
            yield scored[enough] + portion.start, targets[enough], hits[enough]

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
            yield Hit(target, document, count, postings.find(self._targets[target].values))

    @cached_property
    def _signed(self) -> tuple[Indexes, Indexes, minhash.Signatures]:
        """The targets that have a signature, their sizes and the signatures. Two empty sets would look alike."""
        signed = {
            n: each.values for n, each in enumerate(self._targets) if each.channel == "words" and len(each.values)
        }
        sizes = np.array([len(values) for values in signed.values()], np.int64)
        values = np.concatenate([NO_HASHES, *signed.values()])
        return np.fromiter(signed, np.int64), sizes, minhash.signatures(values, sizes)

    @cached_property
    def _scattered(self) -> Hashes:
        return np.random.PCG64(0).random_raw(len(self._query.postings.values))


def _totals(cells: Indexes, amounts: Indexes, size: int) -> tuple[Indexes, Indexes]:
    """The distinct `cells`, which are below `size`, and the sum of the amounts of each."""
    if size > 4 * len(cells):
        distinct, places = np.unique(cells, return_inverse=True)
        return distinct, np.bincount(places, amounts).astype(np.int64)
    sums = np.bincount(cells, amounts)
    distinct = np.flatnonzero(sums)
    return distinct, sums[distinct].astype(np.int64)
