"""What may stand as a row's id, repo, path or field. These reach reports and indexes: no secret or free text may."""

import re
from functools import lru_cache

from bundlekit._corpus.places import is_address, shown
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


def as_id(value: str) -> str | None:
    if _NUMBER_OR_DIGEST.fullmatch(value):
        return value
    name = _safe(value)
    return None if not name or (_has_words(name) and not ("/" in name and _is_file_name(name))) else name


def as_url(value: str) -> str | None:
    return as_id(value.partition("#")[0])


@lru_cache(1024)
def as_path(value: str) -> str | None:
    name = _safe(value)
    return None if not name or (_has_words(name) and not _is_file_name(name)) else name


@lru_cache(1024)
def as_repo(value: str) -> str | None:
    name = _safe(repo_of(value) or "")
    return None if not name or _has_words(_UNSPACED_WORDS.sub("x", name) if "/" in name else name) else name


@lru_cache(1024)
def as_field(name: str) -> str:
    """Keys can be data, as the prompts in a cache of answers are. So can a first row that is taken for a header."""
    is_short = len(name.split()) <= 2 and len(name) <= 8 * _WORDS_IN_A_NAME and not _UNSPACED_SENTENCE.search(name)
    if _safe(name) == name and (is_short or as_id(name)):
        return name
    # What the key holds still tells text from labels.
    return "(key)" + (inner[0] if (inner := _INNER_FIELD.search(name)) else "")


def repo_of(value: str) -> str | None:
    """The address of a repo on GitHub or the like becomes `owner/name`."""
    name = single_line(value)
    if name and (found := _FORGE.match(name.partition("#")[0])):
        name = found[1] or found[2]
    return name and name.rstrip("/").removesuffix(".git")


def repo_of_page(address: str) -> str | None:
    return as_repo(address) if _FORGE.match(_bare(address)) else None


def single_line(value: str) -> str | None:
    """The values of a list come joined by line ends, and then no one of them is the row's."""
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
        if re.search(r"\?(?:\s|$)|\?.*\s\S", value) or _NOT_IN_A_NAME.search(value := single_line(value) or ""):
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
