"""One set of real text files, as a source folder, as Parquet shards and as `.jsonl.zst` shards."""

import codecs
import gzip
import json
import random
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

from benchmarks.data.cache import cache_root, cached, files_under
from benchmarks.data.packages import CORPUS, CORPUS_EXTENSION, Package, unpack_all

# What training corpora of code filter out: very large files, source maps, translations, drawings, minified code.
LARGEST_DOCUMENT = 1 << 20
DROPPED_ENDINGS = (".map", ".po", ".svg", ".min.js", ".min.css")
ROWS_PER_GROUP = 1000

Rows = list[dict[str, str]]


@dataclass(frozen=True)
class Corpus:
    name: str
    packages: Sequence[Package]
    shards: int
    REPEATS: ClassVar = 4
    """How many times over a single huge file holds the corpus."""

    def folder(self) -> Path:
        return cached(f"corpus/{self.name}-folder", self._write_files)

    def parquet(self) -> Path:
        return cached(f"corpus/{self.name}-parquet", lambda folder: self._write_shards(folder, _write_parquet))

    def jsonl_zst(self) -> Path:
        return cached(f"corpus/{self.name}-jsonl", lambda folder: self._write_shards(folder, _write_jsonl_zst))

    def one_parquet(self) -> Path:
        def fill(folder: Path) -> None:
            table = pa.concat_tables(list(map(pq.read_table, files_under(self.parquet()))) * self.REPEATS)
            pq.write_table(table, folder / "all.parquet", row_group_size=ROWS_PER_GROUP)

        return cached(f"corpus/{self.name}-one-parquet", fill)

    def one_jsonl(self) -> Path:
        def fill(folder: Path) -> None:
            with open(folder / "all.jsonl", "wb") as file:
                for shard in files_under(self.jsonl_zst()) * self.REPEATS:
                    file.write(zstandard.decompress(shard.read_bytes()))

        return cached(f"corpus/{self.name}-one-jsonl", fill)

    def one_compressed(self, suffix: str) -> Path:
        """One `.jsonl.zst` or `.jsonl.gz`."""

        def fill(folder: Path) -> None:
            lines = b"".join(zstandard.decompress(shard.read_bytes()) for shard in files_under(self.jsonl_zst()))
            compress = partial(gzip.compress, compresslevel=6) if suffix == "gz" else zstandard.compress
            (folder / f"all.jsonl.{suffix}").write_bytes(compress(lines) * self.REPEATS)

        return cached(f"corpus/{self.name}-one-{suffix}", fill)

    def rows(self) -> Iterator[dict[str, str]]:
        for package in unpack_all(self.packages):
            for path in files_under(package):
                if text := text_of(path):
                    yield {"id": path.relative_to(cache_root() / "packages").as_posix(), "text": text}

    def _write_files(self, folder: Path) -> None:
        for row in self.rows():
            path = folder / row["id"]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(row["text"].encode())

    def _write_shards(self, folder: Path, write: Callable[[Rows, Path], None]) -> None:
        # Shuffled, so that any one shard is a fair sample for the slow peers.
        rows = list(self.rows())
        random.Random(0).shuffle(rows)
        for number in range(self.shards):
            write(rows[number :: self.shards], folder / f"shard-{number:02}")


def text_of(path: Path) -> str:
    if path.name.endswith(DROPPED_ENDINGS) or path.stat().st_size > LARGEST_DOCUMENT:
        return ""
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError:
        return ""
    return "" if "\0" in text else text


def _write_parquet(rows: Rows, stem: Path) -> None:
    # Everything but the size of a row group is pyarrow's default, Snappy included.
    pq.write_table(pa.Table.from_pylist(rows), stem.with_suffix(".parquet"), row_group_size=ROWS_PER_GROUP)


def _write_jsonl_zst(rows: Rows, stem: Path) -> None:
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    stem.with_suffix(".jsonl.zst").write_bytes(zstandard.compress(lines.encode()))


SMALL = Corpus("small", CORPUS, shards=8)
LARGE = Corpus("large", CORPUS + CORPUS_EXTENSION, shards=24)


def gigabyte() -> Path:
    """The large corpus, and the same again in ROT13: text of the same shape, with other words to index."""
    return cached("corpus/gigabyte-parquet", _write_doubled)


def _write_doubled(folder: Path) -> None:
    for shard in files_under(LARGE.parquet()):
        shutil.copy(shard, folder)
        rows = pq.read_table(shard).to_pylist()
        rotated = [{"id": f"rot13/{row['id']}", "text": codecs.encode(row["text"], "rot13")} for row in rows]
        _write_parquet(rotated, folder / f"rot13-{shard.stem}")
