from typing_extensions import Buffer

def fingerprint(text: Buffer, widest: int = 2, channel: int = 0, table: object = ..., /) -> tuple[bytes, int]:
    """The fingerprints as uint64, in order and with repeats, and the number of words.

    `widest` lets tests reach each path that the processor has: 0 is the plain one, 1 AVX2 and 2 AVX-512.
    `channel` is one of those in backend.py. With a `table` from `new_table`, only the values in it are given.
    """

def fingerprint_batch(data: Buffer, offsets: Buffer, channel: int, widest: int = 2, /) -> tuple[bytes, bytes, bytes]:
    """Each document's distinct values in order, where each one's start, and its number of words, as uint64.

    `offsets` are int64. Channel 3 gives no values, and stops counting words once there are enough for a window.
    """

def digest_batch(
    widest: int, data: Buffer, offsets: Buffer, sizes: Buffer = ..., prefixes: Buffer = ..., /
) -> bytes | None:
    """The rows that digests.py describes. None on the plain path, where the BLAKE3 library is quicker."""

def signatures(values: Buffer, starts: Buffer, terms: Buffer, widest: int = 2, /) -> bytes:
    """64 uint32 for each set of uint64 `values` between int64 `starts`. `terms` are 64 factors and 64 addends."""

def locate(text: Buffer, /) -> bytes:
    """uint64 triples of fingerprint, first line and last line, in order."""

def new_table(values: Buffer, group_of: Buffer, group_starts: Buffer, members: Buffer, needed: Buffer, /) -> object:
    """The arrays of `Postings`, which must not change, made ready for probing. Threads may share it."""

def new_scorer(table: object, keep: int, covers: bool, widest: int = 2, /) -> object:
    """The state of one scan, for one thread. If it `covers`, it tells which document first held each value.

    With a `keep` of 0, it ranks every document that has enough hits.
    """

def score(
    scorers: tuple[object, ...], blind: bool, numbers: bool, data: Buffer, offsets: Buffer, /
) -> tuple[bytes, bytes, bytes, bytes, bytes, int]:
    """As in `Scores`, but in no order: `ranked` of two scorers, `shared`, `firsts`, `nominated` and `most_words`.

    `scorers` are those of `postings`, `small` and `phrases` in `Sought`.
    """

def document_counts(scorer: object, /) -> bytes:
    """For each target, as uint64, how many documents had enough hits."""

def steps_taken(scorer: object, /) -> int:
    """How often a target was credited or looked for in a group, so that tests can count work."""
