"""Decode shards and do nothing with the text: `decode.py SHARD...`. Prints how many documents there were."""

import sys
from typing import Any


def parquet_rows(shard: str) -> int:
    import pyarrow.parquet as pq

    batches = pq.ParquetFile(shard, pre_buffer=False).iter_batches(256, columns=["text"], use_threads=False)
    return sum(batch.num_rows for batch in batches)


def jsonl_rows(shard: str) -> int:
    import gzip
    import io

    import msgspec
    import zstandard

    class Row(msgspec.Struct, gc=False):
        text: str

    decode = msgspec.json.Decoder(Row).decode
    with open(shard, "rb") as file:
        zstd = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        text: Any = gzip.GzipFile(fileobj=file) if shard.endswith(".gz") else zstd
        return sum(1 for _ in map(decode, io.BufferedReader(text, 1 << 20)))


if __name__ == "__main__":
    print(sum(parquet_rows(shard) if shard.endswith(".parquet") else jsonl_rows(shard) for shard in sys.argv[1:]))
