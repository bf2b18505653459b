"""Folders that the corpus holds whole, recognised by their file-tree hashes."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping

from blake3 import blake3

from bundlekit._core.findings import encodable
from bundlekit._core.listing import FILE_KINDS
from bundlekit._core.overlap import FolderMatch
from bundlekit._core.snapshot import folder_hashes
from bundlekit._core.treehash import tree_hashes
from bundlekit._corpus.model import Ledger
from bundlekit._corpus.shards import Corpus
from bundlekit._dedup.query import Subject, Target

_UNKNOWN = bytes(32)
_MIN_FILES = 2


def identical_folders(
    subjects: list[Subject], targets: list[Target], corpora: list[Corpus], ledgers: Mapping[str, Ledger]
) -> Iterator[FolderMatch]:
    """Only the outermost, and only those with two files or more that are not tiny."""
    theirs: dict[str, tuple[str, str | None]] = {}
    for corpus in corpora:
        for folder, tree_hash in sorted(_corpus_hashes(corpus, ledgers[corpus.path]).items()):
            theirs.setdefault(tree_hash, (folder or ".", encodable(corpus.path) if len(corpora) > 1 else None))
    if not theirs:
        return
    judged = Counter(
        (subject.label, folder)
        for target in targets
        for subject, entry in target.files
        for folder in folders_above(entry.path)
    )
    for subject in subjects:
        same = {folder: key for folder, key in folder_hashes(subject.entries()).items() if key in theirs}
        for folder, key in sorted(same.items()):
            if judged[subject.label, folder] >= _MIN_FILES and same.keys().isdisjoint(folders_above(folder)):
                source, origin = theirs[key]
                files = sum(entry.kind in FILE_KINDS for entry in subject.entries(folder))
                yield FolderMatch(encodable(folder or "."), files, key, encodable(source), origin, subject.label)


def folders_above(path: str) -> Iterator[str]:
    """Up to the root, which is ""."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def _corpus_hashes(corpus: Corpus, ledger: Ledger) -> dict[str, str]:
    """Right for each folder that holds nothing but files of the query, and no other folder can match."""
    if not corpus.is_folder or len(ledger.digests) < _MIN_FILES:
        return {}
    digests = {source.name: digest for source, digest in ledger.digests}
    names = [source.name for source in (*corpus.sources, *(gap.source for gap in corpus.unread))]
    leaves = {name: (False, digests.get(name, _UNKNOWN)) for name in names}
    leaves |= {name: (True, blake3(os.fsencode(target)).digest()) for name, target in corpus.links.items()}
    links = corpus.links.keys()
    return tree_hashes(
        (name, *leaf) for name, leaf in leaves.items() if not links or links.isdisjoint(folders_above(name))
    )
