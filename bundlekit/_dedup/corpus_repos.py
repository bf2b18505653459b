"""Which repo a file of a corpus belongs to, by the corpus's file names alone.

Where the names leave doubt, the larger folder is taken: a copy spread over several supposed repos could pass.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from bundlekit._corpus.finding import Corpus
from bundlekit._corpus.model import INSIDE, Source
from bundlekit._corpus.setting import is_code, is_named_like_a_shard
from bundlekit._dedup.sightings import Sightings
from bundlekit._findings.findings import encodable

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
    found: Sightings, is_ours: Callable[[Source], bool], names: Iterable[str], corpus_name: str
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
    """A card in the corpus's own folder is only that of a data set, so that folder is passed over."""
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
