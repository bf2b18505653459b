"""A row's id, repo and path: which of its columns give them."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial

from bundlekit._corpus import label_values
from bundlekit._corpus.model import Batch, Origin, Reading, Table
from bundlekit._fingerprint.arrays import Indexes

Cells = Callable[[int], object]
"""A column's value in each row."""

_Clean = Callable[[str], str | None]
_Choice = tuple[str, _Clean]

# Best first. Letter case, spaces, hyphens and underscores do not count.
_REPOS = (
    "repo_name repo repository_name repository repo_full_name max_stars_repo_name repo.full_name repository.full_name "
    "repo_url repository_url clone_url git_url github_url repo.url repository.url repo.name repository.name "
    "project project_name repo_id"
)
_PATHS = (
    "path file_path max_stars_repo_path rel_path relative_path path_in_repo func_path_in_repository file_name file "
    "file.name"
)
_IDS = "id instance_id doc_id uuid"
_PATHS_AS_IDS = "path max_stars_repo_path file_path file_name"
# Under any other name, such as `license` or `tool_calls`, a path is that of something else.
_WRAPPERS = re.compile(
    r"(?:(?:meta|metadata|info|extra|attributes|source|origin|provenance|doc|document|data|files?)\.)*"
)
_STARCODER = re.compile(rb"(?=<[rf])(?:<reponame>([^<\n]+))?(?:<filename>([^<\n]+))?(?:<gh_stars>[^\n]*)?\r?\n")


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").replace(" ", "")


def _ranked(*kinds: _Choice) -> dict[str, tuple[int, _Clean]]:
    listed = ((name, clean) for names, clean in kinds for name in _plain(names.replace(" ", ",")).split(","))
    return {name: (rank, clean) for rank, (name, clean) in enumerate(listed)}


_KNOWN = (
    _ranked(
        (_IDS, label_values.as_id),
        (_PATHS_AS_IDS, label_values.as_path),
        ("url", label_values.as_url),
        ("hexsha", label_values.as_id),
    ),
    _ranked((_REPOS, label_values.as_repo), ("url", label_values.repo_of_page)),
    _ranked((_PATHS, label_values.as_path)),
)
_WHEN_ASKED: tuple[_Clean, ...] = (str, label_values.repo_of, label_values.single_line)


def is_label_name(name: str) -> bool:
    return any(_plain(name) in known for known in _KNOWN)


def label_fields(names: Collection[str], reading: Reading) -> set[str]:
    """The dotted names of the fields that must be read, whichever are scanned."""
    return {name for choices in _choices(names, reading) for name, _ in choices}


class Labels:
    """Of some rows of a table. A scan asks for few rows and an index for all, so a column is fetched at first need."""

    def __init__(
        self, table: Table, first_row: int, names: Collection[str], reading: Reading, column: Callable[[str], Cells]
    ) -> None:
        self._table, self._first_row, self._names, self._reading = table, first_row, names, reading
        self._column = cache(column)
        self._choices: list[list[_Choice]] = []
        self._rows: dict[int, list[str | None]] = {}

    def batch(self, field: str, data: memoryview, offsets: Indexes, rows: Indexes | None = None) -> Batch:
        """`rows` has each document's row, if some rows have none."""
        return Batch(data, offsets, partial(self._origin, field, data, offsets, rows), self._table, field)

    def _origin(self, field: str, data: memoryview, offsets: Indexes, rows: Indexes | None, document: int) -> Origin:
        row = document if rows is None else int(rows[document])
        if row not in self._rows:
            self._choices = self._choices or list(_choices(self._names, self._reading))
            self._rows[row] = [self._first_usable(choices, row) for choices in self._choices]
        identity, repo, path = self._rows[row]
        if not (repo and path) and (line := _STARCODER.match(data, offsets[document], offsets[document + 1])):
            repo = repo or label_values.as_repo(_text(line[1]))
            path = path or label_values.as_path(_text(line[2]))
        return Origin(self._table.source, self._first_row + row, label_values.as_field(field), identity, repo, path)

    def _first_usable(self, choices: list[_Choice], row: int) -> str | None:
        for name, clean in choices:
            if (text := _text(self._column(name)(row))) and (label := clean(text)):
                return label
        return None


def cells_of(columns: Mapping[str, Sequence[bytes]], name: str) -> Cells:
    return lambda row: columns[name][row].strip() if name in columns else None


def value_in(value: object, keys: list[str]) -> object:
    """What `keys` lead to inside `value`."""
    if keys and isinstance(value, dict):
        return value[whole] if (whole := ".".join(keys)) in value else value_in(value.get(keys[0]), keys[1:])
    return None if keys else value


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)


def _choices(names: Collection[str], reading: Reading) -> Iterator[list[_Choice]]:
    """For the id, the repo and the path in turn, the fields to try."""
    asked = (reading.id_field, reading.repo_field, reading.path_field)
    for field, as_given, known in zip(asked, _WHEN_ASKED, _KNOWN, strict=True):
        if field:
            yield [(field, as_given)]
            continue
        found = []
        for name in names:
            inner = plain = _plain(name)
            if plain not in known and known is not _KNOWN[0]:
                inner = _WRAPPERS.sub("", plain, count=1)
            if inner in known:
                found.append((len(inner) < len(plain), known[inner][0], name, known[inner][1]))
        yield [(name, clean) for *_, name, clean in sorted(found, key=lambda each: each[:3])]
