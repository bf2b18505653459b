"""Drafts become probes, less what they quote, so that a match names the part of the task that really is in a corpus."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bundlekit._dedup.reworded import wording_of
from bundlekit._dedup.rules import MIN_SHINGLES
from bundlekit._dedup.sketch import Probe
from bundlekit._dedup.sketching.drafts import Draft, Form
from bundlekit._dedup.sketching.prints import Prints
from bundlekit._dedup.sketching.sets import held_by, union, without
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, among
from bundlekit._fingerprint.scoring import all_shingles, blind_fingerprint, view_shingles
from bundlekit._fingerprint.stoplists import is_stock

# The forms of one change or one trial stand close together.
_COMPARED = 64


class Quoted(NamedTuple):
    """What belongs to another part of the task. `contents` are BLAKE3 digests, and `in_views` shingles of its views."""

    shingles: Hashes = NO_HASHES
    blind: Hashes = NO_HASHES
    contents: frozenset[bytes] = frozenset()
    in_views: Hashes = NO_HASHES

    def holds_or_is_stock(self, shingles: Hashes) -> NDArray[np.bool_]:
        return among(shingles, self.shingles) | is_stock(shingles)

    def plus(self, other: "Quoted") -> "Quoted":
        shingles, blind = union([self.shingles, other.shingles]), union([self.blind, other.blind])
        return Quoted(shingles, blind, self.contents | other.contents, union([self.in_views, other.in_views]))


def quoted_from(texts: Callable[[], Iterable[bytes]], contents: Iterable[bytes], drafts: list[Draft]) -> Quoted:
    """What `drafts` share with `texts`. Memory grows with the drafts, however large the repo."""
    prints = [each for draft in drafts for each in (draft.prints, *(form.prints for form in draft.others))]
    wanted = union(each.shingles for each in prints)
    shingles, in_views = (held_by(map(values_of, texts()), wanted) for values_of in (all_shingles, view_shingles))
    blind = held_by(map(blind_fingerprint, texts()), union(each.blind for each in prints))
    return Quoted(shingles, blind, frozenset(contents), in_views)


def probes_of(draft: Draft, quoted: Quoted) -> Iterator[Probe]:
    """The file's own probe, then one for each other form that those before it would not find."""
    source = draft.source
    if draft.apart:
        quoted = Quoted()
    if source.role == "instruction" and 2 * len(draft.prints.minus(quoted.shingles).values) < len(draft.prints.values):
        quoted = Quoted()  # One that was taken from the repo's own pages is the instruction all the same.
    kept: list[Prints] = []
    for form in (Form(draft.prints, (source.entry.size, source.digests())), *draft.others):
        prints = form.prints.minus(draft.known.shingles, draft.known.blind).minus(quoted.shingles, quoted.blind)
        prints = _padded(prints.usable(draft.min_shingles), form.prints)
        exact = form.exact if form.exact and form.exact[1].blake3 not in quoted.contents else None
        is_empty = not (exact or len(prints.values))
        if kept and (is_empty or (not exact and any(earlier.stands_for(prints) for earlier in kept[-_COMPARED:]))):
            continue
        is_whole = not kept and exact is not None
        kept.append(prints)
        yield Probe(
            entry=source.line,
            role=source.role,
            size=exact[0] if exact else source.entry.size,
            digests=exact[1] if exact else None,
            fingerprints=prints.fingerprints,
            blind=prints.blind,
            shingles=prints.shingles,
            in_views=held_by([quoted.in_views], prints.values) if len(quoted.in_views) else NO_HASHES,
            wording=wording_of(draft.text, quoted.holds_or_is_stock) if is_whole and draft.text else None,
            numbers=draft.numbers if is_whole else NO_HASHES,
            apart=draft.apart or ("tiny" if is_empty else None),
            path=source.entry.path,
            text=source.text,
        )


def _padded(own: Prints, whole: Prints) -> Prints:
    """Make up a tiny change's shingles with old ones. A match then needs every one, so the original is none."""
    if not 0 < len(own.shingles) < MIN_SHINGLES:
        return own
    old = without(whole.shingles, own.shingles)[: MIN_SHINGLES - len(own.shingles)]
    padded = union([own.shingles, old])
    # Too few can match nothing, and must not be taken to stand for a later form that can.
    return own._replace(shingles=padded if len(padded) == MIN_SHINGLES else NO_HASHES)
