"""The `leaks` check: the agent cannot see the solution, the hidden tests, version history or a link to the fix."""

import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from posixpath import basename, splitext

from bundlekit._audit.base64_runs import WINDOW, decoded_runs, windows_with_base64
from bundlekit._audit.check import Caveat, CheckResult, ContentCheck, absent_link_targets, absent_touching
from bundlekit._audit.documents import FileText, Unpacker
from bundlekit._audit.image import has_upstream, image_leaks, is_about_history
from bundlekit._audit.leak_patterns import PROSE, TEST_PATH, AgentView, Change, LeakPattern, LeakPatterns, within
from bundlekit._audit.leak_search import LeakMatch, LeakSearch
from bundlekit._audit.leak_text import code_runs, compact
from bundlekit._findings.content_codes import (
    LEAK_GIT_HISTORY,
    LEAK_REFERENCE,
    LEAK_SOLUTION,
    LEAK_TESTS,
    LEAK_UNSCANNED,
)
from bundlekit._findings.findings import Finding, Severity
from bundlekit._fingerprint.scheme import as_utf8
from bundlekit._integrity.listing import FILE_KINDS, REPO, Entry
from bundlekit._task.image import Reach
from bundlekit._task.solution import is_already_solved, solution_patch
from bundlekit._task.task import ENV, ENVIRONMENT, Task
from bundlekit._util.secrets import redacted

_ELSEWHERE = " It may be gone before the agent starts, so make sure that the image does not keep it."


_HISTORY_FOLDER = re.compile(r"(?:^|/)\.(?:git|hg|svn|bzr|jj)[. ]*(?=/|$)", re.IGNORECASE)
_STORE = re.compile(r"(?:^|/)objects/(?:pack|[0-9a-f]{2})/[^/]+$")
_FORMS = {
    "a git pack": rb"PACK\0\0\0[\2\3]",
    "a git bundle": rb"# v[23] git bundle\r?\n",
    "a git fast-export stream": rb"(?:feature done\n)?(?:blob|(?:reset refs/.*\n)?commit refs/.*)\nmark :\d+\n",
    "a Mercurial bundle": rb"HG(?:10(?:UN|GZ|BZ)|20\0\0\0)",
    "a Subversion dump": rb"SVN-fs-dump-format-version: \d",
}
_ANY_FORM = re.compile(b"|".join(b"(%s)" % form for form in _FORMS.values()))

_TABLE = re.compile(r"\.(?:jsonl?|[ct]sv)$")
_DEMO_FOLDER = re.compile(r"(?:demos?|docs?|examples?|samples?)/")
# What an instruction has to give, so that the hidden tests can call the solution and know its answers.
_INTERFACE = re.compile(
    rb"(?:(?:export|default|async|pub|public|private|protected|static|abstract|readonly|declare) )*+"
    rb"(?:(?:def|class|function|func|fn|fun|interface|type|struct|enum|import|from|use|raise|throw) |@|>>>|\.\.\."
    rb"|[*\w\"'-]+\??: |\)|[\w.]+ ?= ?[^(\[]*$|[\w<>\[\], ]+\([^()]*(?:: | \w+,| \w+\))[^()]*\)?[^=]*$"
    rb"|(?:const|let|var) \w+(?:: [^=]+)? = (?:[^(]*$|(?:async )?\(.*=> ?[{(]?$)|[fr]?[\"'`])"
)
_STATEMENT = re.compile(rb"\w[(\[]|[-+*/<>=!|&]=| = |^(?:return|if|elif|for|while|yield) .*[-+*/<>.:]")
_SHORTEST = 14
_DATA_LINE = re.compile(rb"\s*+[\"'{}\[\]\d]")

_ADDRESS = re.compile(
    r"(?:https?://|\b(?:github|gitlab)\.com/)[^\s<>()]{0,200}?"
    r"/(?:(?:pull|pulls|issues|merge_requests|pull-requests|ticket)/\d+|commits?/[0-9a-f]{7,}|browse/[A-Z]+-\d+)\b"
)
_MADE_UP = re.compile(r"example|localhost|127\.0\.0\.1|\.test\b|/(?:owner|org|user|foo|acme|octocat)/|/api/|[{$]")
_REFERENCE = re.compile(
    r"\b(?:(?:pull|merge)[ -]requests?:? ?[#!]?|(?-i:PR|MR)s?:? ?[#!]?|(?-i:GH|gh|bpo)-"
    r"|(?:fix(?:e[sd])?|close[sd]?|resolve[sd]?|issues?|bug|ticket)(?: in| by)?:? ?#"
    r"|(?:github|upstream|see) issue |[\w.-]{1,60}/[\w-]{1,60}#)(\d{1,7})\b",
    re.IGNORECASE,
)
_BARE = re.compile(r"(?:\(|\b(?:see|in|by|from|ref|refs|of|to) )#([1-9]\d{1,4})\b", re.IGNORECASE)
_HASH = re.compile(r"(?<![\w#-])(?=\d*+[a-f])(?=[a-f]*+\d)[0-9a-f]{7,40}(?![\w-])", re.IGNORECASE)
_BEFORE_A_COMMIT = re.compile(
    r"(?:commit|cherry-pick|revision|upstream|fix|git show)\w*(?:\W+\w+){0,2}\W*$", re.IGNORECASE
)
_COLOUR = re.compile(r"colou?r|background|border|\bhex|\bcss|gr[ae]y|\bfill|shade|theme|palette", re.IGNORECASE)
_CODE = re.compile(r"```.*?```|`[^`\n]*`|\"[^\"\n]*\"", re.DOTALL)


@dataclass
class _FileLeaks:
    """What one file holds, each thing with the member of the file that holds it."""

    history: dict[str, tuple[str, str]] = field(default_factory=dict)
    matches: list[tuple[str, LeakMatch]] = field(default_factory=list)


def check_leaks(task: Task) -> CheckResult:
    view = AgentView(task)
    patterns = LeakPatterns(view)
    search, unpacker = LeakSearch(patterns), Unpacker(task.snapshot, task.limits)
    files = [entry for path in view.visible if (entry := task.snapshot.entries[path]).kind in FILE_KINDS]
    held = dict(_files_with_leaks(files, unpacker, search))
    _search_written_texts(view, unpacker, search, held)
    findings = [
        *_no_history(view, held),
        *image_leaks(view),
        *view.links,
        *_repo_is_unsolved(task),
        *_no_copies(view, patterns, search, held),
        *_instructions_give_nothing_away(view, patterns, search),
        *(LEAK_UNSCANNED.at(path, f"Not searched to its end: {why}.") for path, why in unpacker.unscanned.items()),
        *(LEAK_UNSCANNED.at(path, "Too large to be looked for (--max-document-size).") for path in patterns.too_large),
    ]
    sought = {"solution": LEAK_SOLUTION, "hidden tests": LEAK_TESTS}
    missed = [name for name, code in sought.items() if not any(pattern.code is code for pattern in patterns.found)]
    caveats = [Caveat(f"no {' or '.join(missed)} to search for", is_about_missing_files=True)] if missed else []
    if unpacker.unscanned:
        caveats.append(Caveat("archives not fully searched"))
    names = ", ".join(["history", *(name for name in sought if name not in missed)])
    detail = f"{len(files):,} files that can reach the agent searched for {names}"
    is_empty = not (view.visible or task.snapshot.under(ENVIRONMENT))
    if is_empty:
        detail = "there is no environment to search"
        caveats = [Caveat("no environment searched for leaks", is_about_missing_files=True)]
    is_partial = bool(unpacker.unscanned or patterns.too_large)
    if is_partial:
        detail = f"not in full, for the reasons below; {detail}"
    findings = list(map(_without_secrets, findings))
    return CheckResult(findings, detail, skipped=is_empty, caveats=caveats, partial=is_partial)


def leaks_in_environment(task: Task) -> list[Finding]:
    """Copies and histories in environment/, all of which the agent is taken to see."""
    view = AgentView(task)
    files = task.snapshot.files(ENVIRONMENT)
    view.reach, view.visible = Reach(), {entry.path: "error" for entry in files}
    patterns = LeakPatterns(view)
    search, unpacker = LeakSearch(patterns), Unpacker(task.snapshot, task.limits)
    held = dict(_files_with_leaks(files, unpacker, search))
    findings = [*_no_history(view, held), *_repo_is_unsolved(task), *_no_copies(view, patterns, search, held)]
    findings += [
        LEAK_UNSCANNED.at(path, f"Not searched to its end: {why}.") for path, why in unpacker.unscanned.items()
    ]
    return list(map(_without_secrets, findings))


def leaking_build_files(task: Task) -> set[str]:
    """The files and histories in environment/ that the image does not keep, and that would be leaks if it did."""
    view = AgentView(task)
    unkept = [entry for entry in task.snapshot.under(ENVIRONMENT) if view.visible.get(entry.path) != "error"]
    search, unpacker = LeakSearch(LeakPatterns(view)), Unpacker(task.snapshot, task.limits)
    held = dict(_files_with_leaks([entry for entry in unkept if entry.kind in FILE_KINDS], unpacker, search))
    _search_written_texts(view, unpacker, search, held)
    leaking = {path for path, found in held.items() if found.history or found.matches}
    return leaking | {entry.path for entry in unkept if history_by_name(entry.path)}


def _search_written_texts(view: AgentView, unpacker: Unpacker, search: LeakSearch, held: dict[str, _FileLeaks]) -> None:
    for (path, member), text in view.reach.texts.items():
        for data in (text, *decoded_runs(text)):
            _search(
                path, unpacker.documents_in(path, member, data), unpacker, search, held.setdefault(path, _FileLeaks())
            )


def _without_secrets(found: Finding) -> Finding:
    return Finding(found.code, found.severity, redacted(found.path), redacted(found.message), found.hint)


def _files_with_leaks(files: list[Entry], unpacker: Unpacker, search: LeakSearch) -> Iterator[tuple[str, _FileLeaks]]:
    """Identical files are searched only once if clean. Otherwise each is, since a match depends on the path."""
    clean: set[tuple[str, str]] = set()
    for entry in files:
        if (kind := (entry.sha256, splitext(entry.path)[1])) not in clean:
            found = _contents(entry, unpacker, search)
            if found.history or found.matches:
                yield entry.path, found
            else:
                clean.add(kind)


def _contents(entry: Entry, unpacker: Unpacker, search: LeakSearch) -> _FileLeaks:
    found = _FileLeaks(matches=[("", match) for match in search.identical(entry.size, entry.sha256)])
    _search(entry.path, unpacker.documents(entry), unpacker, search, found)
    return found


def _search(
    path: str, documents: Iterator[FileText], unpacker: Unpacker, search: LeakSearch, found: _FileLeaks
) -> None:
    for member, chunks, _ in documents:
        if member and (root := history_by_name(member)):
            found.history[member] = "version history", root
        for window, decoded in windows_with_base64(chunks):
            if not window.start and (history := history_by_content(window.data)):
                found.history.setdefault(member, (history, _object_store_of(member)))
            for data in (window.data, *unpacker.unpacked(path, decoded)):
                found.matches += [(member, match) for match in search.matches(member or path, data)]


def _no_history(view: AgentView, held: dict[str, _FileLeaks]) -> Iterator[Finding]:
    found: dict[str, tuple[str, Severity]] = {}
    for path, severity in sorted((view.reach.paths | view.visible).items(), key=lambda item: item[1]):
        if root := history_by_name(path):
            found.setdefault(root, ("It is version history, or points to some.", severity))
        elif root := repository_of(path, view.task.snapshot.exists):
            found.setdefault(root, ("It is a git repository under another name.", severity))
    for path, contents in held.items():
        reached = [(worst, *each) for name, each in contents.history.items() if (worst := view.severity(path, name))]
        for severity, form, member in sorted(reached, key=lambda each: each[0])[:1]:
            if not any(within(path, root) for root in found):
                root = _object_store_of(path)
                message = f"It holds {form}, at {member}." if member else f"It holds {form}."
                found[root] = message, severity
    is_input = bool(found) and is_about_history(view)
    for root, (message, severity) in found.items():
        if is_input:
            yield LEAK_GIT_HISTORY.at(root, f"{message} The task seems to be about a history.", severity="warning")
        else:
            yield LEAK_GIT_HISTORY.at(root, message if severity == "error" else message + _ELSEWHERE, severity=severity)


def _repo_is_unsolved(task: Task) -> Iterator[Finding]:
    if is_already_solved(task):
        message = f"The repo is already solved: {solution_patch(task)} does not apply, but can be taken out of it."
        yield LEAK_SOLUTION.at(REPO, message, "Ship the repo as it was before the fix.")


def _no_copies(
    view: AgentView, patterns: LeakPatterns, search: LeakSearch, held: dict[str, _FileLeaks]
) -> Iterator[Finding]:
    matched = {match.pattern for contents in held.values() for _, match in contents.matches}
    scattered = search.mostly_found({pattern for pattern in matched if pattern.change and pattern.shingles})
    hidden = [each for each in patterns.found if each.code is LEAK_TESTS and each.kind in ("test", "part")]
    exposed = {match.pattern for contents in held.values() for _, match in contents.matches if match.sure}
    hidden = [each for each in hidden if each not in exposed]
    hides_a_turned_test = cache(lambda: any(map(search.cases.is_turned, hidden)))
    for path, contents in held.items():
        for code in (LEAK_SOLUTION, LEAK_TESTS):
            ranked = []
            for member, (pattern, sure, what, is_exact, is_case) in contents.matches:
                if pattern.code is not code or not (reached := view.severity(path, member, pattern.source)):
                    continue
                sure = sure or (pattern.source in scattered and pattern.kind == "part" and not is_exact)
                if pattern.kind == "test" and not is_case:
                    is_turned = search.cases.is_turned(pattern)
                    # A grader restores the repo's own tests beside the hidden ones. Some test must need the solution.
                    is_restored = is_turned is None and bool(hidden) and is_among_tests(member or path, pattern)
                    if is_turned is False:
                        continue
                    if is_restored and (hides_a_turned_test() or not search.cases.touches_the_change(pattern)):
                        continue
                    sure = sure and not is_restored
                elif code is LEAK_TESTS and pattern.kind == "script" and hidden and _is_test_helper(path, pattern):
                    continue
                is_kept = reached == "error"
                ranked.append((sure and is_kept, is_kept, pattern.kind == "patch", is_exact, member, what))
            if ranked:
                sure, is_kept, _, _, member, what = max(ranked)
                message = f"Its member {member} holds {what}." if member else f"It holds {what}."
                severity: Severity = "error" if sure else "warning"
                yield code.at(path, message if is_kept else message + _ELSEWHERE, severity=severity)


def _is_test_helper(path: str, pattern: LeakPattern) -> bool:
    """Whether it is a module of the repo's tests, which the grader restores at its own path. A grader pays a reward."""
    relative = pattern.source.partition("/tests/")[2]
    is_in_place = "/" in relative and within(path, REPO) and path.endswith(f"/{relative}")
    return is_in_place and b"reward" not in pattern.texts[0].lower()


def is_among_tests(path: str, pattern: LeakPattern) -> bool:
    """Whether the file at `path` may be one of the repo's own tests."""
    return bool(TEST_PATH.search(path)) or basename(path) == basename(pattern.source)


def _instructions_give_nothing_away(view: AgentView, patterns: LeakPatterns, search: LeakSearch) -> Iterator[Finding]:
    snapshot = view.task.snapshot
    for path in (f"{folder}/instruction.md" for folder in (ENV, *view.steps)):
        if not snapshot.is_file(target := view.followed(path)):
            continue
        with snapshot.open(target) as file:
            text = as_utf8(file.read(view.task.limits.max_document_size))
        found = [
            finding
            for source, (code, changes) in patterns.patches.items()
            if code is LEAK_SOLUTION
            for finding in _instruction_quotes_no_fix(path, text, source, changes)
        ]
        said = compact(text)
        for pattern, sure, what, _, is_case in search.matches(path, text):
            # A patch can consist of signatures that the instruction must give, so here it counts only as a diff.
            is_share = pattern.code is LEAK_SOLUTION and pattern.kind in ("patch", "part") and b"\n@@ " not in text
            is_output = pattern.code is LEAK_SOLUTION and pattern.kind == "script" and not _says_code(said, pattern)
            # An instruction may show one case as an example.
            is_example = is_case or (pattern.kind == "test" and search.cases.is_turned(pattern) is False)
            if sure and not (is_share or is_output or is_example):
                found.append(pattern.code.at(path, f"It holds {what}."))
        yield from {finding.code: finding for finding in sorted(found, key=lambda f: f.severity == "error")}.values()
        yield from _instruction_links_no_fix(path, text, patterns.found, has_upstream=has_upstream(view))
        yield from _instruction_names_no_commit(path, text.decode(errors="replace"), view)


def _says_code(said: bytes, pattern: LeakPattern) -> bool:
    """Whether the instruction has most of the file's code, and not just the output that it is asked to write."""
    lines = (line for run in code_runs(pattern.code_text) for line in run.splitlines() if not _DATA_LINE.match(line))
    code = [line for line in map(compact, lines) if len(line) >= _SHORTEST // 2 and not line.startswith(b"#!")]
    return 2 * sum(line in said for line in code) > len(code)


def _instruction_names_no_commit(path: str, text: str, view: AgentView) -> Iterator[Finding]:
    """The commit that the repo starts from is no hint, and nor is a hash in sample data."""
    task, lines = view.task, []
    base = ((task.manifest.source and task.manifest.source.commit) or "").lower()[:7]

    @cache
    def in_solution() -> set[str]:
        files = (entry for folder in view.solutions for _, entry in view.files(folder) if entry.size <= WINDOW)
        pattern = rb"(?:^From|^commit|\bgit [^\n]{0,80}?) ([0-9a-f]{7})[0-9a-f]{0,33}\b"
        return {each.decode() for e in files for each in re.findall(pattern, task.snapshot.read(e.path), re.MULTILINE)}

    is_sample = False
    for number, line in enumerate(text.split("\n"), 1):
        is_sample ^= line.lstrip().startswith("```")
        for match in _HASH.finditer(_ADDRESS.sub("", line)):
            short, before = match[0][:7].lower(), match.string[max(0, match.start() - 60) : match.start()]
            is_commit = not is_sample and (len(match[0]) == 40 or _BEFORE_A_COMMIT.search(before))
            if short != base and (is_commit or short in in_solution()):
                lines.append(number)
                break
    if lines:
        message = f"It has what may be the hash of the fix's commit on {_lines(lines)}."
        yield LEAK_REFERENCE.at(path, message, severity="warning")


def history_by_name(path: str) -> str | None:
    """The `.git`, or the like, that `path` is or lies in."""
    match = _HISTORY_FOLDER.search(path)
    return path[: match.end()] if match else None


def repository_of(path: str, exists: Callable[[str], bool]) -> str | None:
    """The folder that `path` is the HEAD of, if it is laid out as a git repository."""
    folder, _, name = path.rpartition("/")
    if name == "HEAD" and exists(f"{folder}/objects") and (exists(f"{folder}/refs") or exists(f"{folder}/config")):
        return folder
    return None


def history_by_content(data: bytes) -> str | None:
    """The form of history that a file with these first bytes is."""
    if match := _ANY_FORM.match(data):
        return list(_FORMS)[(match.lastindex or 1) - 1]
    return "a git object" if _is_loose_object(data) else None


def _object_store_of(path: str) -> str:
    """The repository that an object or pack lies in, so that thousands of them make one finding."""
    return _STORE.sub("", path)


def _is_loose_object(data: bytes) -> bool:
    if len(data) > 8 and data[0] & 0x8F == 8 and int.from_bytes(data[:2]) % 31 == 0:
        with suppress(zlib.error):
            return bool(re.match(rb"(?:blob|tree|commit|tag) \d+\0", zlib.decompressobj().decompress(data[:1024], 32)))
    return False


def _instruction_quotes_no_fix(path: str, text: bytes, source: str, changes: list[Change]) -> Iterator[Finding]:
    said = compact(text)
    code = [change for change in changes if not (PROSE.search(change.patch.path) or _TABLE.search(change.patch.path))]
    # A demo that comes with the fix shows how it is used, as the instruction has to.
    fix = [change for change in code if not _DEMO_FOLDER.match(change.patch.path)] or code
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
    old = compact(change.old)
    for line in (line for hunk in change.patch.hunks for line in hunk.added):
        code = code_runs(line[:400])[0].strip()
        is_logic = code.startswith((b"return ", b"if ", b"elif ", b"for ", b"while "))
        if _STATEMENT.search(code) and (is_logic or not _INTERFACE.match(code)):
            code_text = compact(code)
            if len(code_text) >= _SHORTEST and code_text not in old:
                yield code_text


def _instruction_links_no_fix(
    path: str, data: bytes, patterns: list[LeakPattern], *, has_upstream: bool
) -> Iterator[Finding]:
    text = data.decode("utf-8-sig", "replace")
    # A number in code or in quotes is sample data; an address leads somewhere wherever it stands.
    prose = _CODE.sub(lambda code: "\n" * code[0].count("\n") + " ", text)
    sure, doubtful = [], []
    expected = cache(lambda: b"\n".join(compact(run) for each in patterns for t in each.texts for run in code_runs(t)))
    for number, (line, said) in enumerate(zip(text.split("\n"), prose.split("\n"), strict=True), 1):
        if not re.search(r"[\d/]", line):
            continue
        addresses = [match for match in _ADDRESS.finditer(line) if not _MADE_UP.search(match[0])]
        pointers = any(match[0] in said or not _is_required(match, line, expected()) for match in addresses[:10])
        is_numbered = any(_is_reference(match, said) for match in _REFERENCE.finditer(said))
        if pointers or addresses[10:] or (is_numbered and has_upstream):
            sure.append(number)
        elif addresses or is_numbered or any(_is_reference(match, said) for match in _BARE.finditer(said)):
            doubtful.append(number)
    if sure:
        yield LEAK_REFERENCE.at(path, f"It refers to an issue, pull request or commit on {_lines(sure)}.")
    if doubtful:
        message = f"It has what may be the number of an issue or pull request on {_lines(doubtful)}."
        yield LEAK_REFERENCE.at(path, message, severity="warning")


def _is_required(address: re.Match[str], line: str, expected: bytes) -> bool:
    """Whether it is part of a quoted message that the solution or a test has, so that the agent must be told it."""
    message = next((each[0] for each in _CODE.finditer(line) if each.start() < address.start() < each.end()), line)
    code_text = compact(message.strip("`").encode())
    return len(code_text) >= len(address[0]) + _SHORTEST and code_text in expected


def _is_reference(match: re.Match[str], line: str) -> bool:
    digits, is_pull = match[1], re.match(r"(?i)pull|merge|pr|mr|gh|issue", match[0])
    if not is_pull and len(digits) in (3, 4, 6) and _COLOUR.search(line):
        return False
    # "Bug #1" and "Issue #2" number the items of a list.
    return len(digits) > 1 or not re.match(r"(?i)issue|bug|fix\b|ticket", match[0])


def _lines(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"line {numbers[0]}"
    shown = ", ".join(map(str, numbers[:10]))
    return f"lines {shown} and more" if len(numbers) > 10 else f"lines {shown}"


def _is_due_to_absence(task: Task, finding: Finding) -> bool:
    """A repo that lacks a part can look already solved."""
    is_about_the_repo = (finding.code, finding.path) == (LEAK_SOLUTION.code, REPO)
    return is_about_the_repo and bool(absent_touching(task, REPO) or task.snapshot.lacks(task.followed(REPO)))


CHECK = ContentCheck(
    "leaks",
    check_leaks,
    codes=[LEAK_SOLUTION, LEAK_TESTS, LEAK_GIT_HISTORY, LEAK_REFERENCE, LEAK_UNSCANNED],
    needs=[ENV, absent_link_targets],
    quotes=True,
    runs_without_parts=True,
    is_due_to_absence=_is_due_to_absence,
)
