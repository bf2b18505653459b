"""An instruction says what is wanted. It does not spell out the fix, or say where to find it."""

import re
from collections.abc import Iterator
from functools import cache

from bundlekit._audit.leaks.needles import Change, Needle
from bundlekit._audit.leaks.text import code_runs, squeezed
from bundlekit._findings.content_codes import LEAK_REFERENCE, LEAK_SOLUTION
from bundlekit._findings.findings import Finding

_PROSE = re.compile(r"\.(?:md|mdx|rst|txt|adoc|po)$|(?:^|/)(?:CHANGE|NEWS|HISTORY|METADATA)[^/.]*$")
_SHOWCASE = re.compile(r"(?:demos?|docs?|examples?|samples?)/")
# What an instruction has to give, so that the hidden tests can call the solution and know its answers.
_INTERFACE = re.compile(
    rb"(?:(?:export|default|async|pub|public|private|protected|static|abstract|readonly|declare) )*+"
    rb"(?:(?:def|class|function|func|fn|fun|interface|type|struct|enum|import|from|use|raise|throw) |@|>>>|\.\.\."
    rb"|[*\w\"'-]+\??: |\)|[\w.]+ ?= ?[^(\[]*$|[\w<>\[\], ]+\([^()]*(?:: | \w+,| \w+\))[^()]*\)?[^=]*$"
    rb"|(?:const|let|var) \w+(?:: [^=]+)? = (?:[^(]*$|(?:async )?\(.*=> ?[{(]?$)|[fr]?[\"'`])"
)
_STATEMENT = re.compile(rb"\w[(\[]|[-+*/<>=!|&]=| = |^(?:return|if|elif|for|while|yield) .*[-+*/<>.:]")
_SHORTEST = 14

_ADDRESS = re.compile(
    r"(?:https?://|\b(?:github|gitlab)\.com/)[^\s<>()]{0,200}?"
    r"/(?:(?:pull|pulls|issues|merge_requests|pull-requests|ticket)/\d+|commits?/[0-9a-f]{7,}|browse/[A-Z]+-\d+)\b"
)
_MADE_UP = re.compile(r"example|localhost|127\.0\.0\.1|\.test\b|/(?:owner|org|user|foo|acme|octocat)/|/api/|[{$]")
_NAMED = re.compile(
    r"\b(?:(?:pull|merge)[ -]requests?:? ?[#!]?|(?-i:PR|MR)s?:? ?[#!]?|(?-i:GH|gh|bpo)-"
    r"|(?:fix(?:e[sd])?|close[sd]?|resolve[sd]?|issues?|bug|ticket)(?: in| by)?:? ?#"
    r"|(?:github|upstream|see) issue |[\w.-]{1,60}/[\w-]{1,60}#)(\d{1,7})\b",
    re.IGNORECASE,
)
_BARE = re.compile(r"(?:\(|\b(?:see|in|by|from|ref|refs|of|to) )#([1-9]\d{1,4})\b", re.IGNORECASE)
_COLOUR = re.compile(r"colou?r|background|border|\bhex|\bcss|gr[ae]y|\bfill|shade|theme|palette", re.IGNORECASE)
_CODE = re.compile(r"```.*?```|`[^`\n]*`|\"[^\"\n]*\"", re.DOTALL)


def gives_no_lines_away(path: str, text: bytes, source: str, changes: list[Change]) -> Iterator[Finding]:
    said = squeezed(text)
    code = [change for change in changes if not _PROSE.search(change.patch.path)]
    # A demo that comes with the fix shows how it is used, as the instruction has to.
    fix = [change for change in code if not _SHOWCASE.match(change.patch.path)] or code
    quoted, statements, sure = _quoted(said, fix)
    if not sure and fix != code:
        quoted, statements, _ = _quoted(said, code)
    if sure or quoted > 1:
        message = f"It quotes {quoted:,} of the {statements:,} statements that {source} adds."
        hint = "Describe the behaviour. Names, signatures and messages may stay."
        yield LEAK_SOLUTION.at(path, message, hint, severity="error" if sure else "warning")


def _quoted(said: bytes, changes: list[Change]) -> tuple[int, int, bool]:
    """How many statements are quoted, out of how many, and whether that gives the fix away."""
    statements = list(dict.fromkeys(line for change in changes for line in _statements(change)))
    quoted = [index for index, line in enumerate(statements) if line in said]
    in_a_row = any(later - first == 2 for first, later in zip(quoted, quoted[2:], strict=False))
    return len(quoted), len(statements), in_a_row or len(quoted) >= 5 or 2 * len(quoted) > len(statements)


def _statements(change: Change) -> Iterator[bytes]:
    old = squeezed(change.old)
    for line in (line for hunk in change.patch.hunks for line in hunk.added):
        code = code_runs(line[:400])[0].strip()
        is_logic = code.startswith((b"return ", b"if ", b"elif ", b"for ", b"while "))
        if _STATEMENT.search(code) and (is_logic or not _INTERFACE.match(code)):
            tight = squeezed(code)
            if len(tight) >= _SHORTEST and tight not in old:
                yield tight


def points_to_no_fix(path: str, data: bytes, needles: list[Needle]) -> Iterator[Finding]:
    text = data.decode("utf-8-sig", "replace")
    # A number in code or in quotes is sample data; an address leads somewhere wherever it stands.
    prose = _CODE.sub(lambda code: "\n" * code[0].count("\n") + " ", text)
    sure, doubtful = [], []
    expected = cache(lambda: b"\n".join(squeezed(run) for each in needles for t in each.texts for run in code_runs(t)))
    for number, (line, words) in enumerate(zip(text.split("\n"), prose.split("\n"), strict=True), 1):
        addresses = [match for match in _ADDRESS.finditer(line) if not _MADE_UP.search(match[0])]
        pointers = any(match[0] in words or not _is_required(match, line, expected()) for match in addresses[:10])
        if pointers or addresses[10:] or any(_is_reference(match, words) for match in _NAMED.finditer(words)):
            sure.append(number)
        elif addresses or any(_is_reference(match, words) for match in _BARE.finditer(words)):
            doubtful.append(number)
    if sure:
        yield LEAK_REFERENCE.at(path, f"It refers to an issue, pull request or commit on {_lines(sure)}.")
    if doubtful:
        message = f"It has what may be the number of an issue or pull request on {_lines(doubtful)}."
        yield LEAK_REFERENCE.at(path, message, severity="warning")


def _is_required(address: re.Match[str], line: str, expected: bytes) -> bool:
    """Whether it is part of a quoted message that the solution or a test has, so that the agent must be told it."""
    message = next((each[0] for each in _CODE.finditer(line) if each.start() < address.start() < each.end()), line)
    tight = squeezed(message.strip("`").encode())
    return len(tight) >= len(address[0]) + _SHORTEST and tight in expected


def _is_reference(match: re.Match[str], line: str) -> bool:
    digits, is_pull = match[1], re.match(r"(?i)pull|merge|pr|mr|gh|issue", match[0])
    if not is_pull and len(digits) in (3, 4, 6) and _COLOUR.search(line):
        return False
    # "Bug #1" and "Issue #2" number the items of a list.
    return len(digits) > 1 or not re.match(r"(?i)issue|bug|fix\b|ticket", match[0])


def _lines(numbers: list[int]) -> str:
    return f"line{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:10]))}{' and more' * (len(numbers) > 10)}"
