"""Cutting a corpus into shards. The cuts never depend on the number of jobs, nor on where the corpus lies."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO

from blake3 import blake3

from bundlekit._corpus import formats
from bundlekit._corpus.access import SMALL_FILE, digest_or_gap, expect, for_each, has_ranges, opened
from bundlekit._corpus.documents import DocumentStream
from bundlekit._corpus.finding import Corpus, find_corpus
from bundlekit._corpus.model import CHANGED, Shard, Source, Unread, Unreadable
from bundlekit._corpus.packed import compact

__all__ = ["SHARD_SIZE", "Corpus", "corpus_digest", "corpus_of_documents", "find_corpus", "shards_of"]

SHARD_SIZE = 16 << 20
_SHARD_FILES = 2000
_MAX_PARTS = 256
_FINE_SHARDS = 256
_HEAD_SIZE = 1 << 16


def corpus_of_documents(documents: Iterable[object], name: str = "(documents)") -> Corpus:
    return Corpus(name, False, stream=DocumentStream(documents, Source(name, name, name, 0)))


def corpus_digest(corpus: Corpus) -> str:
    """Over the names and bytes of the files, which are read again. For an iterable, over what was taken from it.

    A file that cannot be read now, or is no longer the one that was listed, is added to `corpus.unread`.
    """
    if corpus.stream:
        return f"blake3:{corpus.stream.hasher.hexdigest()}"
    whole = blake3()
    digests = for_each(partial(_digest_as_listed, corpus.address), corpus.sources, corpus.address)
    for source, digest in zip(corpus.sources, digests, strict=True):
        if isinstance(digest, Unread):
            corpus.unread.append(digest)
        whole.update(os.fsencode(source.name) + b"\0" + (digest if isinstance(digest, bytes) else blake3().digest()))
    return f"blake3:{whole.hexdigest()}"


def _digest_as_listed(address: str, source: Source) -> bytes | Unread:
    """Reading a remote file compares it with the listing already."""
    digest = digest_or_gap(source, address)
    return digest if address or isinstance(digest, Unread) or not source.has_changed() else Unread(source, *CHANGED)


def shards_of(corpus: Corpus, *, finely: bool = False) -> Iterator[Shard]:
    """`finely` is for work that is shared out or kept. Groups then also start at files that are picked by name.

    So even a small corpus has shards for many workers, and a file that comes or goes moves only the cuts near it.
    """
    spacing = min(_SHARD_FILES, 1 << (len(corpus.sources) // _FINE_SHARDS).bit_length())
    if corpus.stream:
        yield from corpus.stream.shards()
    cuts = iter(for_each(partial(_parts, corpus.address), filter(_may_be_cut, corpus.sources), corpus.address))
    group: list[Source] = []
    size = 0
    for source in corpus.sources:
        parts = next(cuts) if _may_be_cut(source) else ()
        is_picked = finely and not zlib.crc32(os.fsencode(source.name)) % spacing
        if group and (parts or is_picked or size + source.size > SHARD_SIZE or len(group) == _SHARD_FILES):
            yield Shard(compact(group), size, address=corpus.address)
            group, size = [], 0
        if parts:
            yield from parts
        else:
            group.append(source)
            size += source.size
    if group:
        yield Shard(compact(group), size, address=corpus.address)


def _may_be_cut(source: Source) -> bool:
    return source.size > SHARD_SIZE // 4 and not formats.is_compressed_name(source.name)


def _parts(address: str, source: Source) -> list[Shard]:
    # Whatever is wrong with the file is met again, and reported, when it is read whole.
    with suppress(OSError, Unreadable), opened(source, address) as file:
        expect(file, ())
        head = file.read(_HEAD_SIZE)
        if not has_ranges(file):
            return []
        if head.startswith(formats.PARQUET_MAGIC):
            from bundlekit._corpus.columnar.parquet import parquet_parts

            return parquet_parts(source, file, address, SHARD_SIZE, _MAX_PARTS)
        if _is_jsonl(source, head, file):
            step = max(SHARD_SIZE, source.size // _MAX_PARTS)
            spans = [range(start, min(start + step, source.size)) for start in range(0, source.size, step)]
            return [Shard((source,), len(span), span, None, address=address) for span in spans]
    return []


def _is_jsonl(source: Source, head: bytes, file: IO[bytes]) -> bool:
    """Whether it would be read as JSON lines if it were read whole."""
    if not formats.starts_with_an_object(head) or formats.packing_of(source.name, head):
        return False
    formats.refuse_own_file(head)
    if not formats.is_jsonl_name(source.name):
        if source.size <= SHARD_SIZE:
            return False
        head += file.read(SMALL_FILE - len(head))
    return formats.syntax_of(source.name, head, may_be_rows=source.path == source.corpus) == "JSONL"
