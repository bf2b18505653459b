"""The side that is held in memory: everything that is being looked for."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import msgspec
import numpy as np
from blake3 import blake3

from bundlekit._dedup.reworded import own_shingles
from bundlekit._dedup.rules import FEWEST, Channel, hits_needed, phrases_needed
from bundlekit._dedup.sketch import Probe, Sketch, Wording
from bundlekit._fingerprint.arrays import NO_HASHES, Hashes, Indexes, among
from bundlekit._fingerprint.postings import Postings, build_postings
from bundlekit._fingerprint.scheme import PHRASE

_MOST_HOLDERS = 8


class Target(msgspec.Struct):
    """One distinct thing looked for on one channel, and the probes that ask for it.

    Exact copies are sighted on the `words` channel, where `values` may be empty. A tiny probe has no target.
    """

    channel: Channel
    values: Hashes
    probes: list[tuple[Sketch, Probe]]


class Query(msgspec.Struct, frozen=True):
    """All that a worker needs: no paths and no text.

    `postings` has the `words` and `blind` targets, which an index can answer too, and `small` the `small` and
    `numbers` ones. `phrases` nominate documents for the targets in `reworded`.
    `by_digest` maps the BLAKE3 of every file to its targets: none for a tiny one, which only helps to recognise a
    folder. `by_any_digest` adds the other digests that a table of hashes may hold, and `prefixes` are their first 8
    bytes, sorted. `target_sizes` are the sorted sizes at which an exact copy is looked for.
    """

    postings: Postings
    small: Postings
    phrases: Postings
    reworded: dict[int, Wording]
    blind: bool
    numbers: bool
    by_digest: dict[bytes, tuple[int, ...]]
    by_any_digest: dict[bytes, tuple[int, ...]]
    prefixes: Hashes
    target_sizes: Indexes


def build_query(sketches: list[Sketch], *, renamed: bool, exact_only: bool = False) -> tuple[Query, list[Target]]:
    distinct: dict[tuple[Channel, bytes | None, bytes], Target] = {}
    for sketch in sketches:
        for probe in sketch.probes:
            for channel, values in _channels(probe, renamed=renamed, exact_only=exact_only):
                content = probe.digests.blake3 if probe.digests and channel == "words" else None
                key = channel, content, blake3(values.tobytes()).digest()
                distinct.setdefault(key, Target(channel, values, [])).probes.append((sketch, probe))
    targets = list(distinct.values())
    exact = [(number, target.probes[0][1]) for number, target in enumerate(targets) if target.channel == "words"]
    by_any_digest = _by_any_digest(exact)
    contents = (probe.digests.blake3 for sketch in sketches for probe in sketch.probes if probe.digests)
    wordings = ((number, each.probes[0][1].wording) for number, each in enumerate(targets) if each.channel == "phrases")
    reworded = {number: wording for number, wording in wordings if wording}
    query = Query(
        postings=_postings(targets, "words", "blind"),
        small=_postings(targets, "small", "numbers"),
        phrases=_phrases(reworded, len(targets)),
        reworded=reworded,
        numbers=any(target.channel == "numbers" for target in targets),
        blind=any(target.channel == "blind" for target in targets),
        by_digest={digest: by_any_digest.get(digest, ()) for digest in contents},
        by_any_digest=by_any_digest,
        prefixes=np.sort(np.frombuffer(b"".join(digest[:8] for digest in by_any_digest), "<u8")),
        target_sizes=np.array(sorted({probe.size for _, probe in exact if probe.digests}), np.int64),
    )
    return query, targets


def _channels(probe: Probe, *, renamed: bool, exact_only: bool) -> Iterator[tuple[Channel, Hashes]]:
    if probe.apart == "tiny":
        return
    fingerprints, shingles = probe.fingerprints, probe.shingles
    # Too few fingerprints to match by themselves stay, as they do in a fingerprint file.
    if len(probe.in_views) >= (FEWEST["words"] if len(fingerprints) else 1):
        fingerprints, shingles = (values[~among(values, probe.in_views)] for values in (fingerprints, shingles))
    if not exact_only and len(fingerprints) >= FEWEST["words"]:
        yield "words", fingerprints
    elif probe.digests:
        yield "words", NO_HASHES
    if not exact_only and len(shingles) >= FEWEST["small"]:
        yield "small", shingles
    if renamed and not exact_only and len(probe.blind) >= FEWEST["blind"]:
        yield "blind", probe.blind
    if not exact_only and probe.wording:
        yield "phrases", np.unique(own_shingles(probe.wording.words, 2))
    if not exact_only and len(probe.numbers) >= FEWEST["numbers"]:
        yield "numbers", probe.numbers


def _phrases(reworded: dict[int, Wording], targets: int) -> Postings:
    """Without a template's, which would nominate every task of a corpus for every task of a pack."""
    each = {target: np.unique(own_shingles(wording.words, PHRASE)) for target, wording in reworded.items()}
    values, holders = np.unique(np.concatenate([NO_HASHES, *each.values()]), return_counts=True)
    template = values[holders > _MOST_HOLDERS]
    own = {target: phrases[~among(phrases, template)] for target, phrases in each.items()}
    phrases = [own.get(target, NO_HASHES) for target in range(targets)]
    return build_postings(phrases, [phrases_needed(len(values)) for values in phrases])


def _by_any_digest(probes: list[tuple[int, Probe]]) -> dict[bytes, tuple[int, ...]]:
    targets: defaultdict[bytes, list[int]] = defaultdict(list)
    for number, probe in probes:
        for digest in msgspec.structs.astuple(probe.digests) if probe.digests else ():
            targets[digest].append(number)
    return {digest: tuple(numbers) for digest, numbers in targets.items() if digest}


def _postings(targets: list[Target], *channels: Channel) -> Postings:
    values = [target.values if target.channel in channels else NO_HASHES for target in targets]
    needed = cache(hits_needed)
    return build_postings(values, [needed(len(target.values), target.channel) for target in targets])
