"""Globs written as in .gitignore: the manifest's `exclude` and `third_party`, and .harborignore.

`exclude` must match git exactly, and pathspec does not: with it, `["a/*", "!a"]` excludes nothing.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from posixpath import normpath
from typing import TYPE_CHECKING, Any, TypeVar, cast

from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.listing import MANIFEST

if TYPE_CHECKING:
    from pathspec import PathSpec

Spec = TypeVar("Spec", bound="PathSpec[Any]")

_TOKEN = re.compile(
    r"(?P<folders>(?<![^/])\*{2,}/)|(?P<rest>(?<![^/])\*{2,}\Z)|(?P<star>\*+)|(?P<one>\?)"
    r"|\[(?P<negated>[!^]?+)(?P<set>\]?+(?:\[:\w+:\]|\\.|[^\]\\])*+)\]|\\(?P<escaped>.)|.",
    re.DOTALL,
)
_FOLDERS, _STAR = "(?:.*/)?", "[^/]*"
_WILDCARDS = {"folders": _FOLDERS, "rest": ".+", "star": _STAR, "one": "[^/]"}
_UNTIL_UNCLOSED = re.compile(r"(?:[^\[]++|\[!?+\]?+[^\]]*+\])*+")
_IN_SET = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\0-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


def excluder(patterns: list[str]) -> Callable[[str], bool]:
    """Whether a path, with a final slash if it is a folder, is left out. Raises a Refusal for a bad pattern."""
    rules = [_rule(pattern) for pattern in reversed(patterns) if pattern.strip() and not pattern.startswith("#")]

    def excluded(path: str) -> bool:
        parent = path[: path.rfind("/", 0, -1) + 1]
        if parent and folder_excluded(parent):
            return True
        name, is_folder = path.removesuffix("/"), path.endswith("/")
        for regex, only_folders, excludes in rules:
            if (is_folder or not only_folders) and regex.fullmatch(name):
                return excludes
        return False

    folder_excluded = lru_cache(1024)(excluded)
    return excluded


def matches_file(pattern: str, path: str) -> bool:
    """As in .gitattributes, where a pattern does not match the files in a folder that it names."""
    try:
        regex, only_folders, is_plain = _rule(pattern)
    except Refusal:
        return False
    return is_plain and not only_folders and bool(regex.fullmatch(path))


def _rule(pattern: str) -> tuple[re.Pattern[str], bool, bool]:
    """What it matches, whether only folders, and whether it excludes or brings back."""
    glob = pattern.rstrip("\r\n").removeprefix("!")
    if glob != (trimmed := glob.rstrip(" ")):
        glob = trimmed + " " * ((len(trimmed) - len(trimmed.rstrip("\\"))) % 2)
    body = glob.removesuffix("/")
    anywhere = "" if "/" in body else _FOLDERS
    try:
        regex = _compiled(anywhere + _TOKEN.sub(_translated, body.removeprefix("/")))
    except (KeyError, re.error):
        regex = None
    if not (regex and glob):
        hint = "Write it as in a .gitignore, with a backslash before a `[` or a backslash that stands for itself."
        raise Refusal(LAYOUT_INVALID.at(MANIFEST, f"The pattern {pattern[:200]!r} in `exclude` is invalid.", hint))
    return regex, body != glob, not pattern.startswith("!")


def _translated(token: re.Match[str]) -> str:
    if token["set"]:
        negation = "^" if token["negated"] else ""
        return f"(?!/)[{negation}{_IN_SET.sub(_set_item, token['set'])}]"
    if token[0] in ("[", "\\"):
        raise re.error("unfinished")
    return _WILDCARDS.get(token.lastgroup or "") or re.escape(token["escaped"] or token[0])


def _set_item(item: re.Match[str]) -> str:
    return _CLASSES[item[1]] if item[1] else "-".join(re.escape(end) for end in item.group(2, 3) if end)


def _compiled(regex: str, retried_stars: int = 1) -> re.Pattern[str]:
    """A glob's regex, in which a wildcard keeps its first fit, since a later one can take up the rest.

    Otherwise `*a*a*a*a*a*a*a*a*b` would try every way to cut up a long name, which takes years.
    Only the last `**` and the last `retried_stars` between two of those try other fits.
    """

    def first_fits(text: str, wildcard: str, lazy: str, retried: int) -> str:
        start, *rest = text.split(wildcard)
        fixed = "".join(f"(?>{lazy}{each})" for each in rest[:-retried])
        return start + fixed + wildcard.join(["", *rest[-retried:]])

    chunks = (first_fits(chunk, _STAR, f"{_STAR}?", retried_stars) for chunk in regex.split(_FOLDERS))
    return re.compile(first_fits(_FOLDERS.join(chunks), _FOLDERS, "(?:.*?/)??", 1), re.DOTALL)


def spec_of(kind: type[Spec], patterns: Iterable[str]) -> Spec:
    """The patterns as pathspec, and so Harbor, reads them. Raises a ValueError or re.error for a bad one."""
    # Left to choose, it takes Hyperscan or RE2 if installed. They compile slowly, and have errors of their own.
    spec = kind.from_lines("gitignore", patterns, backend="simple")
    for each in spec.patterns:
        if each.regex:
            regex = each.regex.pattern.replace("(?:.+/)?", _FOLDERS).replace("(?:/.+)?/", f"/{_FOLDERS}")
            # In pathspec `[!a]` matches a slash, so a later fit can matter. With over three stars, it is missed.
            each.regex = _compiled(regex, 3 if re.search(r"\[\^(?!/)", regex) else 1)
    return cast(Spec, spec)


def matcher(patterns: list[str], field: str) -> Callable[[str], bool]:
    """Whether a path, with a final slash if it is a folder, matches. Raises a Refusal for a bad pattern."""
    from pathspec import GitIgnoreSpec

    try:
        return spec_of(GitIgnoreSpec, patterns).match_file
    except (ValueError, re.error) as error:
        raise Refusal(LAYOUT_INVALID.at(MANIFEST, f"A pattern in `{field}` is invalid: {error}")) from None


def matches_name(name: str, pattern: str) -> bool:
    """As `fnmatchcase`, which by itself would search to the end for each `[` that is never closed."""
    rest = _UNTIL_UNCLOSED.sub("", pattern, count=1)
    return fnmatchcase(name, pattern.removesuffix(rest) + rest.replace("[", "[[]"))


def docker_excluder(patterns: list[str]) -> Callable[[str], bool]:
    """Whether .dockerignore leaves a path out. Unlike in git, each pattern starts at the top, and the last one that
    matches the path or a folder above it decides."""
    rules = []
    for pattern in (line.strip() for line in reversed(patterns) if not line.startswith("#")):
        glob = normpath(pattern.removeprefix("!").strip()).lstrip("/")
        glob = re.sub(r"(?:\*\*/)+", "**/", re.sub(r"(?<![^/])\*\*(?=[^/*])", "**/*", glob))
        with suppress(KeyError, re.error):
            regex = _compiled(_TOKEN.sub(_translated, glob) + "(?:/|$)")
            rules.append((regex, not pattern.startswith("!")))
    return lambda path: next((excludes for regex, excludes in rules if regex.match(path)), False)
