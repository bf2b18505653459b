"""MinHash signatures of Parquet shards: `minhash.py PEER SHARD...`. Prints how many it made.

Only the signatures are made. Indexing and querying them, which a real scan also needs, cost the peers nothing here.
"""

import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial

import pyarrow.parquet as pq

PERMUTATIONS = 128
SHINGLE_WORDS = 5


def batches(shards: list[str]) -> Iterator[list[str]]:
    for shard in shards:
        for batch in pq.ParquetFile(shard).iter_batches(batch_size=32, columns=["text"], use_threads=False):
            yield batch.column(0).to_pylist()


def shingles(text: str) -> Iterator[bytes]:
    # Splitting bytes at white space is the cheapest way to get words, and gives the fewest.
    words = text.encode().lower().split()
    return map(b" ".join, zip(*(words[start:] for start in range(SHINGLE_WORDS)), strict=False))


def with_datasketch(shards: list[str], hashfunc: Callable[[bytes], int] | None = None) -> int:
    from datasketch import MinHash

    documents = (set(shingles(text)) for batch in batches(shards) for text in batch)
    return sum(1 for _ in MinHash.generator(documents, num_perm=PERMUTATIONS, hashfunc=hashfunc))


def with_rensa(shards: list[str]) -> int:
    from rensa import RMinHash  # type: ignore[import-not-found, import-untyped, unused-ignore]

    return sum(
        len(RMinHash.from_token_sets([list(shingles(text)) for text in batch], num_perm=PERMUTATIONS, seed=42))
        for batch in batches(shards)
    )


PEERS: dict[str, Callable[[list[str]], int]] = {
    "datasketch": with_datasketch,
    "datasketch-crc32": partial(with_datasketch, hashfunc=zlib.crc32),
    "rensa": with_rensa,
}

if __name__ == "__main__":
    print(PEERS[sys.argv[1]](sys.argv[2:]))
