"""Find a row's id, repo and path in its columns.

Labels reach reports and indexes, so a value that may be a secret or free text is dropped.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial

from bundlekit._corpus.addresses import is_address, shown
from bundlekit._corpus.model import Batch, Origin, ReadOptions, TableStats
from bundlekit._fingerprint.arrays import Indexes
from bundlekit._util.secrets import may_hold_secret

_LONGEST = 512
_WORDS_IN_A_NAME = 10

_NUMBER_OR_DIGEST = re.compile(r"[0-9a-f-]{1,64}")
_SIMPLE = re.compile(r"[A-Za-z0-9_./-]*")
_LOGIN = re.compile(r"^(?://[^/]*|[^/]*:[^/]*)@")
# Where it is no address, `#` is part of a name, as in `C#/a.cs` and `acme/shop#12`.
_TAIL = re.compile(r"\?.*|[#;&][^/=]*=.*", re.DOTALL)
_FORGE = re.compile(
    r"(?:[\w+]+://|git@)?(?:www\.)?(?:api\.github\.com/repos|(?:github|raw\.githubusercontent)\.com|bitbucket\.org"
    r"|codeberg\.org|gitee\.com)[:/]([^/]+/[^/]+)|(?:[\w+]+://|git@)?gitlab\.com[:/](.+?/.+?)(?:/-/|/?$)",
    re.IGNORECASE,
)
_NOT_IN_A_NAME = re.compile(r'[\0-\x1f\x7f";|*。，！？；]|^data:|^\{\'|^\[\'')
_NOT_IN_A_PHRASE = re.compile(r"[=<>!`]|: |[^\W\d_]{4}\. ")
_FILE_ENDING = re.compile(r"[^\s.]\.[A-Za-z0-9]{1,12}$|/[\x21-\x7e]*[A-Za-z0-9]$")
_LETTER = re.compile(r"[^\W\d_]")
_UNSPACED_WORDS = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{4}")
_UNSPACED_SENTENCE = re.compile(_UNSPACED_WORDS.pattern * 2)
_INNER_FIELD = re.compile(r"\.(?:text|contents?|code|body|prompt|completion|patch)$")
_LONG_RUN = re.compile(r"[A-Za-z0-9][\w-]{19}", re.ASCII)
_CREDENTIAL = re.compile(r"(?:token|key|secret|passw(?:or)?d|signature|auth)(?:=|%3D)", re.IGNORECASE)
_WEB_TOKEN = re.compile(r"eyJ[\w-]{8,}\.eyJ")
_RUN = re.compile(r"[A-Za-z0-9]{24,}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]{3,}|[0-9]{4,}")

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


def as_id(value: str) -> str | None:
    if _NUMBER_OR_DIGEST.fullmatch(value):
        return value
    name = _safe(value)
    return None if not name or (_has_words(name) and not ("/" in name and _is_file_name(name))) else name


def _as_url(value: str) -> str | None:
    return as_id(value.partition("#")[0])


@lru_cache(1024)
def as_path(value: str) -> str | None:
    name = _safe(value)
    return None if not name or (_has_words(name) and not _is_file_name(name)) else name


@lru_cache(1024)
def _as_repo(value: str) -> str | None:
    name = _safe(_repo_of(value) or "")
    return None if not name or _has_words(_UNSPACED_WORDS.sub("x", name) if "/" in name else name) else name


@lru_cache(1024)
def as_field(name: str) -> str:
    """Return a field name that is safe to show. A JSON key or a supposed CSV header may really be corpus text."""
    is_short = len(name.split()) <= 2 and len(name) <= 8 * _WORDS_IN_A_NAME and not _UNSPACED_SENTENCE.search(name)
    if _safe(name) == name and (is_short or as_id(name)):
        return name
    # What the key holds still tells text from labels.
    return "(key)" + (inner[0] if (inner := _INNER_FIELD.search(name)) else "")


def _repo_of(value: str) -> str | None:
    """The address of a repo on GitHub or the like becomes `owner/name`."""
    name = _single_line(value)
    if name and (found := _FORGE.match(name.partition("#")[0])):
        name = found[1] or found[2]
    return name and name.rstrip("/").removesuffix(".git")


def _repo_of_page(address: str) -> str | None:
    return _as_repo(address) if _FORGE.match(_bare(address)) else None


def _single_line(value: str) -> str | None:
    """Return None for several lines: they are the joined items of a list, and none of them labels the row."""
    return None if "\n" in value.strip() else _bare(value)


def _bare(value: str) -> str:
    """Without login, query string and fragment."""
    value = value.strip()
    if is_address(value):
        value = shown(value).partition("#")[0]
    return _TAIL.sub("", _LOGIN.sub("", value))


def _safe(value: str) -> str | None:
    if len(value) > 16 * _LONGEST:
        return None
    if not _SIMPLE.fullmatch(value):
        # A question is no name with a query string.
        if re.search(r"\?(?:\s|$)|\?.*\s\S", value) or _NOT_IN_A_NAME.search(value := _single_line(value) or ""):
            return None
        if _CREDENTIAL.search(value):
            return None
    return None if len(value) > _LONGEST or (_LONG_RUN.search(value) and _looks_secret(value)) else value


def _looks_secret(name: str) -> bool:
    """A known form of key, or a long run of random letters. Digests and UUIDs, in one letter case, are neither."""
    if may_hold_secret(name.encode(errors="replace")) or _WEB_TOKEN.search(name):
        return True
    mixed = (run for run in _RUN.findall(name) if run not in (run.lower(), run.upper()))
    return any(2 * len(_SYLLABLE.sub("", run)) > len(run) for run in mixed)


def _has_words(name: str) -> bool:
    if name.isascii() and " " not in name:
        return False
    return sum(bool(_LETTER.search(word)) for word in name.split()) > 1 or bool(_UNSPACED_WORDS.search(name))


def _is_file_name(name: str) -> bool:
    is_short = all(len(part.split()) <= _WORDS_IN_A_NAME for part in re.split(r"[/\\]", name))
    return is_short and bool(_FILE_ENDING.search(name)) and not _NOT_IN_A_PHRASE.search(name)


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").replace(" ", "")


def _ranked(*kinds: _Choice) -> dict[str, tuple[int, _Clean]]:
    listed = ((name, clean) for names, clean in kinds for name in _plain(names.replace(" ", ",")).split(","))
    return {name: (rank, clean) for rank, (name, clean) in enumerate(listed)}


_KNOWN = (
    _ranked(
        (_IDS, as_id),
        (_PATHS_AS_IDS, as_path),
        ("url", _as_url),
        ("hexsha", as_id),
    ),
    _ranked((_REPOS, _as_repo), ("url", _repo_of_page)),
    _ranked((_PATHS, as_path)),
)
_WHEN_ASKED: tuple[_Clean, ...] = (str, _repo_of, _single_line)


def is_label_name(name: str) -> bool:
    return any(_plain(name) in known for known in _KNOWN)


def label_fields(names: Collection[str], reading: ReadOptions) -> set[str]:
    """The dotted names of the fields that must be read, whichever are scanned."""
    return {name for choices in _choices(names, reading) for name, _ in choices}


class Labels:
    """The labels of some rows of a table. Columns are fetched lazily, since a scan asks for few rows."""

    def __init__(
        self,
        table: TableStats,
        first_row: int,
        names: Collection[str],
        reading: ReadOptions,
        column: Callable[[str], Cells],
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
            repo = repo or _as_repo(_text(line[1]))
            path = path or as_path(_text(line[2]))
        return Origin(self._table.source, self._first_row + row, as_field(field), identity, repo, path)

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


def _choices(names: Collection[str], reading: ReadOptions) -> Iterator[list[_Choice]]:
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
