"""Work out a corpus's layout: which repo each file belongs to, and which of a bundle's folders it holds whole.

Repos are told by file names alone. In doubt the larger folder is taken, since a copy that is split over several
supposed repos could pass.
"""

import os
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from bundlekit._corpus.formats import is_code, is_named_like_a_shard
from bundlekit._corpus.model import INSIDE, CorpusFile, ReadLedger
from bundlekit._corpus.shards import Corpus
from bundlekit._dedup.query import Folder
from bundlekit._dedup.scan import Sightings
from bundlekit._dedup.verdict import SketchOverlap
from bundlekit._findings.findings import encodable
from bundlekit._integrity.snapshot import tree_hashes
from bundlekit._report.sections import FolderMatch

RepoPath = tuple[str | None, str]
"""A file's repo, if it has one, and its path from that repo's root."""

_MANIFEST = re.compile(
    r"(package|composer|deno)\.json|(pyproject|Cargo)\.toml|(setup|manage|__init__)\.py|requirements\.txt|Pipfile"
    r"|go\.mod|pom\.xml|(build|settings)\.gradle(\.kts)?|build\.sbt|Gemfile|mix\.exs|pubspec\.yaml|Package\.swift"
    r"|CMakeLists\.txt|Makefile|.*\.(sln|csproj|gemspec)"
)
_SOURCE_FOLDER = re.compile(
    r"src|apps?|libs?|packages|pkg|cmd|internal|include|tests|(front|back)end|client|server|components|controllers"
    r"|vendor|node_modules|\.github"
)
_CARD = re.compile(r"(readme|licen[cs]e|copying)([.-].*)?|\.gitignore", re.IGNORECASE)
_SAMPLE = re.compile(r"(\D*\d+|[0-9a-f-]{16,})\..*")
_ARCHIVE_ENDING = re.compile(r"(\.tar)?\.\w+$")

Place = tuple[str, str | None]
"""A name in a corpus, and that corpus if several were given."""
_UNKNOWN = bytes(32)
_MIN_FILES = 2


class _Folder(msgspec.Struct):
    """What a folder directly holds. `children` has no more than two names."""

    is_project: bool = False
    has_card: bool = False
    has_code: bool = False
    children: set[str] = set()

    def note(self, child: str, *, is_folder: bool) -> None:
        if len(self.children) < 2:
            self.children.add(child)
        if (_SOURCE_FOLDER if is_folder else _MANIFEST).fullmatch(child):
            self.is_project = True
        elif not is_folder:
            self.has_card = self.has_card or bool(_CARD.fullmatch(child))
            self.has_code = self.has_code or is_code(child)


def with_repos(
    found: Sightings, is_ours: Callable[[CorpusFile], bool], names: Iterable[str], corpus_name: str
) -> Sightings:
    """Gives a repo and a path to each sighting of a plain file that `is_ours`: one of this corpus."""
    files = {
        origin for origin in found.origins() if origin.field is None and origin.row is None and is_ours(origin.source)
    }
    if not files:
        return found
    places = repo_paths({origin.source.name for origin in files}, names, corpus_name)
    moved = {each: replace(each, repo=places[each.source.name][0], path=places[each.source.name][1]) for each in files}
    return found.with_origins(lambda origin: moved.get(origin, origin))


def folder_name(corpus: Corpus) -> str:
    if not corpus.is_folder:
        return ""
    return encodable(os.path.basename(corpus.path.rstrip("/") if corpus.address else os.path.abspath(corpus.path)))


def repo_paths(wanted: Collection[str], names: Iterable[str], corpus_name: str) -> dict[str, RepoPath]:
    """Of the `wanted` files and archive members, among all `names` of a corpus. Only a folder has a `corpus_name`."""
    members: defaultdict[str, list[str]] = defaultdict(list)
    for name in wanted:
        file, _, member = name.partition(INSIDE)
        members[file].append(member)
    folders = _surveyed({folder for file in members for folder in _above(file)}, names)
    is_project = bool(corpus_name and wanted) and folders[""].is_project
    found: dict[str, RepoPath] = {}
    for file, inside in members.items():
        root = "" if is_project else _root_of(file, folders)
        repo, path = corpus_name if is_project else root[:-1] or None, file.removeprefix(root)
        found[file] = repo, path
        inside = list(filter(None, inside))
        is_shard = _is_data_shard(file, inside)
        for member in inside:
            if is_shard:
                place: RepoPath = None, member
            elif repo and folders[root].is_project:
                place = repo, path + INSIDE + member
            else:
                place = _in_own_repo(file, member)
            found[file + INSIDE + member] = place
    return {name: (repo and encodable(repo), encodable(path)) for name, (repo, path) in found.items()}


def _above(name: str) -> Iterator[str]:
    """From the outermost, each with its last slash. The corpus itself is the empty name."""
    end = -1
    yield ""
    while (end := name.find("/", end + 1)) >= 0:
        yield name[: end + 1]


def _surveyed(wanted: set[str], names: Iterable[str]) -> dict[str, _Folder]:
    folders, last = {name: _Folder() for name in wanted}, None
    for name in names if wanted else ():
        parent = name[: name.rfind("/") + 1]
        if parent in folders:
            folders[parent].note(name[len(parent) :], is_folder=False)
        for above in _above(parent) if parent != last else ():
            if above == parent or above not in folders:
                break
            folders[above].note(parent[len(above) :].partition("/")[0], is_folder=True)
        last = parent
    return folders


def _root_of(file: str, folders: dict[str, _Folder]) -> str:
    """Return the folder of the file's repo. A README at the corpus's top describes a data set, so it is ignored."""
    above = {name: folders[name] for name in _above(file) if name}
    if any(each.is_project or each.has_card for each in above.values()):
        return next(name for name, each in above.items() if each.is_project or each.has_card or each.has_code)
    return next((name for name, each in above.items() if len(each.children) > 1), max(above, default=""))


def _is_data_shard(archive: str, members: list[str]) -> bool:
    if is_named_like_a_shard(archive) and not any("/" in member.removeprefix("./") for member in members):
        return True
    return all(_SAMPLE.fullmatch(member.rpartition("/")[2]) for member in members)


def _in_own_repo(archive: str, member: str) -> RepoPath:
    """Most archives wrap their tree in a folder that is named much like them."""
    repo, path = _ARCHIVE_ENDING.sub("", archive) or archive, member.removeprefix("./")
    stem, (top, _, rest) = repo.rpartition("/")[2], path.partition("/")
    return repo, rest if rest and (stem in top or stem.startswith(top)) else path


def whole_folders(seen: SketchOverlap, theirs: Mapping[str, Place]) -> list[FolderMatch]:
    """Only the outermost, and only those with two files or more that count. `theirs` is by file-tree hash."""
    taken: set[int] = set()
    chosen = []
    for _, match in sorted(
        _candidates(seen, theirs), key=lambda item: (-item[0], not item[1].identical, -item[1].files)
    ):
        if taken.isdisjoint(entries := range(match.entries[0], match.entries[1] + 1)):
            taken.update(entries)
            chosen.append(match)
    return sorted(chosen, key=lambda match: match.entries)


def corpus_folders(corpus: Corpus, ledger: ReadLedger) -> dict[str, str]:
    """Return folder names by file-tree hash. The hash is right only for folders made wholly of the query's files."""
    if not corpus.is_folder or len(ledger.digests) < _MIN_FILES:
        return {}
    digests = {source.name: digest for source, digest in ledger.digests}
    names = [*_telling_names(corpus, digests), *(gap.source.name for gap in corpus.unread)]
    leaves = {name: (False, digests.get(name, _UNKNOWN)) for name in names}
    leaves |= {name: (True, blake3(os.fsencode(target)).digest()) for name, target in corpus.links.items()}
    links = corpus.links.keys()
    hashes = tree_hashes(
        (name, *leaf) for name, leaf in leaves.items() if not links or links.isdisjoint(_folders_above(name))
    )
    return {tree_hash: folder for folder, tree_hash in sorted(hashes.items(), reverse=True)}


def _telling_names(corpus: Corpus, digests: Mapping[str, bytes]) -> Iterator[str]:
    """Yield the files that have a digest, and for each folder one file that has none, which keeps it from matching."""
    links = corpus.links.keys()
    wanted = {folder for name in (*digests, *links) for folder in _folders_above(name)}
    spoiled, last = set[str](), None
    for name in (source.name for source in corpus.sources):
        if name in digests or name in links:
            yield name
        elif (folder := name.rpartition("/")[0]) != last and links.isdisjoint(_folders_above(name)):
            last, nearest = folder, next(above for above in _folders_above(name) if above in wanted)
            if nearest not in spoiled:
                spoiled.add(nearest)
                yield name


def _candidates(seen: SketchOverlap, theirs: Mapping[str, Place]) -> Iterator[tuple[int, FolderMatch]]:
    """Each with its number of files that count."""
    counting = {(probe.entry, probe.path) for probe in seen.sketch.probes if not probe.apart}
    copies = {file: best[0].document for file, best in seen.matches.items() if best[0].kind == "exact"}
    documents = {entry: document for (entry, _), document in copies.items()}
    found, missing = (
        sorted({entry for entry, _ in seen.matches}),
        sorted(entry for entry, _ in counting - copies.keys()),
    )
    for folder in seen.sketch.folders:
        inside = _within(found, folder)
        if len(inside) < _MIN_FILES:
            continue
        if folder.tree_hash in theirs:
            yield len(inside), _match(seen, folder, *theirs[folder.tree_hash], identical=True)
        elif not _within(missing, folder):
            first = documents[found[inside[0]]]
            yield len(inside), _match(seen, folder, first.source, first.corpus, identical=False)


def _within(entries: list[int], folder: Folder) -> range:
    return range(bisect_left(entries, folder.first_entry), bisect_right(entries, folder.last_entry))


def _match(seen: SketchOverlap, folder: Folder, source: str, corpus: str | None, *, identical: bool) -> FolderMatch:
    return FolderMatch(
        path=None if folder.path is None else encodable(folder.path or "."),
        entries=(folder.first_entry, folder.last_entry),
        files=folder.files,
        tree_hash=folder.tree_hash,
        identical=identical,
        source=encodable(source or "."),
        corpus=corpus,
        bundle=seen.sketch.label,
    )


def _folders_above(path: str) -> Iterator[str]:
    while path:
        path = path.rpartition("/")[0]
        yield path
