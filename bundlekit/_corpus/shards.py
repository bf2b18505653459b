"""List a corpus's files in name order, and cut them into shards.

The cuts depend neither on the number of jobs nor on where the corpus lies.
"""

import heapq
import os
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO

import msgspec
from blake3 import blake3

from bundlekit._corpus import formats
from bundlekit._corpus.addresses import is_address, local_path
from bundlekit._corpus.formats import folder_kind_of
from bundlekit._corpus.model import (
    CHANGED,
    CorpusFile,
    DocumentStream,
    File,
    PackedFiles,
    Shard,
    Unread,
    Unreadable,
    compact,
    stamp_of,
)
from bundlekit._corpus.streams import SMALL_FILE, digest_or_gap, expect, for_each, has_ranges, opened
from bundlekit._integrity.members import is_litter
from bundlekit._util.arguments import existing
from bundlekit._util.limits import MIB
from bundlekit._util.workers import parallel_map

_LITTER_STARTS = ("._", ".DS_Store", "Thumbs.db", "Icon\r")
_STATE = "state.json"
_LARGEST_STATE = 16 * MIB

SHARD_SIZE = 16 << 20
_SHARD_FILES = 2000
_MAX_PARTS = 256
_FINE_SHARDS = 256
_MOST_FINE_SHARDS = 1 << 17
_HEAD_SIZE = 1 << 16

Cutter = Callable[[int, str, Iterable[CorpusFile]], Iterable[list[Shard]]]
"""Given a shard size and a corpus's address, it gives the `parts_of` each of the files."""


class Corpus(msgspec.Struct):
    """One file or folder that was given. `links` has the target of each symbolic link, by name.

    With a `stream` it is an iterable instead. Its shards then carry their text: take them one at a time, only once,
    and in the calling thread.

    A remote corpus has its `address` as it was given, which must never be shown or stored. `path` is fit for that.
    """

    path: str
    is_folder: bool
    sources: list[CorpusFile] | PackedFiles = []
    links: dict[str, str] = {}
    unread: list[Unread] = []
    stream: DocumentStream | None = None
    address: str = ""


def find_corpus(path: str, indexes: Iterable[os.PathLike[str]] = ()) -> Corpus:
    """`path` may be an address, which raises `UsageError` if nothing is there. A `file://` one becomes its path.

    `indexes` are searched in their own right, so they are no gap if they lie inside.
    """
    if is_address(path):
        if (local := local_path(path)) is None:
            from bundlekit._corpus.remote import run_in_subprocess

            return run_in_subprocess(path, partial(_find_remote, path))
        path = str(existing(local))
    corpus = Corpus(path, os.path.isdir(path))
    if not corpus.is_folder:
        name = os.path.basename(path)
        if file := _Walk(corpus).file(name, path):
            corpus.sources = [CorpusFile(path, name, path, file[1], "data", file[2])]
        return corpus
    _fill(corpus, _Walk(corpus).listing())
    searched = set(map(os.path.realpath, indexes))
    corpus.unread = [gap for gap in corpus.unread if os.path.realpath(gap.source.path) not in searched]
    _require_saved_shards(corpus, lambda source: os.path.lexists(source.path))
    return corpus


def changed_since_listing(corpus: Corpus) -> list[Unread]:
    """Return the remote files that changed during the scan, for storage that cannot tell while reading."""
    if not (corpus.address and len(corpus.sources)):
        return []
    from bundlekit._corpus.remote import RetryingClient, changed_among, run_in_subprocess

    if RetryingClient(corpus.address).store.checks_reads:
        return []
    return run_in_subprocess(corpus.address, partial(changed_among, corpus.address, corpus.sources))


def _fill(corpus: Corpus, listing: PackedFiles) -> None:
    corpus.sources = msgspec.structs.replace(listing, folder_kind=folder_kind_of(listing.files()))


def _find_remote(address: str) -> Corpus:
    from bundlekit._corpus.remote import REQUESTS, list_address

    found = list_address(address)
    corpus = Corpus(found.path, found.is_folder, unread=found.unread, address=address)
    suspects = [found.source(file) for file in found.files if file.name.rpartition("/")[2].startswith(_LITTER_STARTS)]
    verdicts = parallel_map(partial(_is_litter, address), suspects, REQUESTS)
    litter = {source.name for source, verdict in zip(suspects, verdicts, strict=True) if verdict}
    files = [file for file in found.files if file.name not in litter]
    if not found.is_folder:
        corpus.sources = list(map(found.source, files))
        return corpus
    _fill(corpus, PackedFiles.of(found.path, found.base, ((file.name, file.size or 0, file.stamp) for file in files)))
    names = {*(file.name for file in files), *(gap.source.name for gap in found.unread)}
    _require_saved_shards(corpus, lambda source: source.name in names)
    return corpus


class _Walk:
    """Links are followed, since download caches are made of them, but no folder is read twice."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus, self._base = corpus, os.path.join(corpus.path, "")
        self._visited: set[int] = set()
        self._linked: list[str] = []

    def listing(self) -> PackedFiles:
        """Linked folders are walked last, so that a folder goes by its own name if it has one."""
        packed = partial(PackedFiles.of, self._corpus.path, self._base)
        trees = [packed(self._tree(""))]
        while self._linked:
            trees.append(packed(self._tree(self._linked.pop())))
        return trees[0] if len(trees) == 1 else packed(heapq.merge(*(tree.files() for tree in trees)))

    def file(self, name: str, path: str) -> File | None:
        try:
            status = os.stat(path)
        except OSError as error:
            what = "The link leads nowhere" if name in self._corpus.links else "It cannot be opened"
            self._skip(name, path, f"{what}: {error.strerror}.")
            return None
        if not stat.S_ISREG(status.st_mode):
            self._skip(name, path, "It is a pipe, a socket or a device, and only regular files are read.")
            return None
        if name.startswith(_LITTER_STARTS, name.rfind("/") + 1) and _is_litter("", CorpusFile("", name, path, 0)):
            return None
        return name, status.st_size, stamp_of(status)

    def _tree(self, top: str) -> Iterator[File]:
        waiting = [top]
        while waiting:
            name = waiting.pop()
            if not name or name[-1] == "/":
                waiting += self._names_in(name)
            elif file := self.file(name, self._base + name):
                yield file

    def _names_in(self, folder: str) -> list[str]:
        """Return the names in reverse order. A folder's name ends with a slash, so it sorts where its files do."""
        path = self._base + folder[:-1] if folder else self._corpus.path
        try:
            status = os.stat(path)
            if (identity := status.st_dev << 128 | status.st_ino) in self._visited:
                return []
            self._visited.add(identity)
            with os.scandir(path) as listing:
                names = list(self._named(folder, path, listing))
        except OSError as error:
            self._skip(folder[:-1] or ".", path, f"The folder cannot be listed: {error.strerror}.")
            return []
        names.sort(reverse=True)
        return names

    def _named(self, folder: str, path: str, entries: Iterable[os.DirEntry[str]]) -> Iterator[str]:
        is_index, linked = False, []
        for entry in entries:
            name = folder + entry.name
            if entry.name in formats.INDEX_NAMES:
                is_index = True
                continue
            if is_link := entry.is_symlink():
                self._corpus.links[name] = os.readlink(entry.path)
            if not (os.path.isdir(entry.path) if is_link else entry.is_dir()):
                yield name
            elif entry.name != ".git" and is_link:
                linked.append(name + "/")
            elif entry.name != ".git":
                yield name + "/"
        self._linked += sorted(linked)
        if is_index:
            self._skip(folder[:-1] or ".", path, "It is an index, which was not searched.", formats.NAME_THE_INDEX)

    def _skip(self, name: str, path: str, reason: str, remedy: str | None = None) -> None:
        self._corpus.unread.append(Unread(CorpusFile(self._corpus.path, name, path, 0), reason, remedy))


class _SavedFile(msgspec.Struct):
    filename: str


class _SavedState(msgspec.Struct):
    files: list[_SavedFile] = msgspec.field(name="_data_files")


def _require_saved_shards(corpus: Corpus, is_there: Callable[[CorpusFile], bool]) -> None:
    """Report each shard that `save_to_disk` listed in state.json and that is missing."""
    for state in corpus.sources:
        if not state.name.endswith(_STATE) or state.name.rpartition("/")[2] != _STATE or state.size > _LARGEST_STATE:
            continue
        try:
            with opened(state, corpus.address) as file:
                listed = msgspec.json.decode(file.read(), type=_SavedState).files
        except Unreadable as error:
            corpus.unread.append(Unread(state, *error.args))
            continue
        except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            continue
        for saved in listed:
            name, path = (each.removesuffix(_STATE) + saved.filename for each in (state.name, state.path))
            if not is_there(shard := CorpusFile(corpus.path, name, path, 0)):
                corpus.unread.append(Unread(shard, "It is listed in state.json, and is not there."))


def _is_litter(address: str, source: CorpusFile) -> bool:
    # A file that cannot be read stays, and the scan reports it.
    with suppress(OSError, Unreadable), opened(source, address) as file:
        return is_litter(source.name, file.read(16))
    return False


def corpus_of_documents(documents: Iterable[object], name: str = "(documents)") -> Corpus:
    return Corpus(name, False, stream=DocumentStream(documents, CorpusFile(name, name, name, 0)))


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


def _digest_as_listed(address: str, source: CorpusFile) -> bytes | Unread:
    """Reading a remote file compares it with the listing already."""
    digest = digest_or_gap(source, address)
    return digest if address or isinstance(digest, Unread) or not source.has_changed() else Unread(source, *CHANGED)


def cut_here(shard_size: int, address: str, files: Iterable[CorpusFile]) -> Iterable[list[Shard]]:
    return for_each(partial(parts_of, shard_size, address), files, address)


def shards_of(corpus: Corpus, cut: Cutter = cut_here, *, finely: bool = False) -> Iterator[Shard]:
    """Yield the shards in order.

    Use `finely` for a scan that is distributed or cached: shards then also start at files picked by a hash of their
    name. So a small corpus still feeds many workers, and adding a file moves only the cuts near it. Past 2 TiB they
    double in size with the corpus, since one process merges them all.
    """
    spacing = min(_SHARD_FILES, 1 << (len(corpus.sources) // _FINE_SHARDS).bit_length())
    total = sum(source.size for source in corpus.sources) if finely else 0
    shard_size = SHARD_SIZE << (total // SHARD_SIZE // _MOST_FINE_SHARDS).bit_length()
    if corpus.stream:
        yield from corpus.stream.shards()

    def may_be_cut(source: CorpusFile) -> bool:
        return source.size > shard_size // 4 and not formats.is_compressed_name(source.name)

    cuts = iter(cut(shard_size, corpus.address, filter(may_be_cut, corpus.sources)))
    group: list[CorpusFile] = []
    size = 0
    for source in corpus.sources:
        parts = next(cuts) if may_be_cut(source) else ()
        is_picked = finely and not zlib.crc32(os.fsencode(source.name)) % spacing
        if group and (parts or is_picked or size + source.size > shard_size or len(group) == _SHARD_FILES):
            yield Shard(compact(group), size, address=corpus.address)
            group, size = [], 0
        if parts:
            yield from parts
        else:
            group.append(source)
            size += source.size
    if group:
        yield Shard(compact(group), size, address=corpus.address)


def parts_of(shard_size: int, address: str, source: CorpusFile) -> list[Shard]:
    """Empty for a file that is read whole."""
    # Whatever is wrong with the file is met again, and reported, when it is read whole.
    with suppress(OSError, Unreadable), opened(source, address) as file:
        expect(file, ())
        head = file.read(_HEAD_SIZE)
        if not has_ranges(file):
            return []
        if head.startswith(formats.PARQUET_MAGIC):
            from bundlekit._corpus.parquet import parquet_parts

            return parquet_parts(source, file, address, shard_size, _MAX_PARTS)
        if _is_jsonl(source, head, file):
            step = max(shard_size, source.size // _MAX_PARTS)
            spans = [range(start, min(start + step, source.size)) for start in range(0, source.size, step)]
            return [Shard((source,), len(span), span, None, address=address) for span in spans]
    return []


def _is_jsonl(source: CorpusFile, head: bytes, file: IO[bytes]) -> bool:
    """Whether it would be read as JSON lines if it were read whole."""
    if not formats.starts_with_an_object(head) or formats.packing_of(source.name, head):
        return False
    formats.refuse_own_file(head)
    if not formats.is_jsonl_name(source.name):
        if source.size <= SHARD_SIZE:
            return False
        head += file.read(SMALL_FILE - len(head))
    return formats.syntax_of(source.name, head, may_be_rows=source.path == source.corpus) == "JSONL"
