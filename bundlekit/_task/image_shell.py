"""What shell commands do to the files of an image being built."""

import binascii
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from posixpath import basename, dirname, join

from bundlekit._task.dockerfile import absolute
from bundlekit._task.globs import matches_name
from bundlekit._task.image_files import (
    GIT_STATE,
    RELATIVE_COMMIT,
    Content,
    Files,
    GitState,
    Source,
    content_of,
    joined,
    unpack,
)
from bundlekit._task.shell import SHELLS, Command, commands
from bundlekit._task.task import Task

_DEEPEST_SCRIPT = 8
_FILTER = re.compile(
    r"cat|tee|sed|awk|tr|head|tail|envsubst|(?:un|gun|g|b|bun)?(?:zip2?|xz|zstd)|[bx]?zcat|base64|\}|\)"
)
_LOOKS_ONLY = {"ls", "test", "[", "[[", "mkdir", "chmod", "chown", "touch", "stat", "true", "set", "ln"}
_WRITTEN_BY_CODE = re.compile(
    r"""open\(\s*["']([^"'\n]+)["']\s*,\s*["'][wa]|Path\(["']([^"'\n]+)["']\)\.write_|writeFileSync\(["']([^"'\n]+)"""
)
_BRACES = re.compile(r"(?<!\$)\{([^{}]*)\}")
_TIP = re.compile(r"(?:origin/)?(?:HEAD|main|master|develop|trunk)|\.")


@dataclass
class Shell:
    """Follows a script's commands in `files`. `origin` is where the script is written."""

    task: Task
    files: Files
    origin: Source
    folder: str
    variables: dict[str, str]
    depth: int = 0
    _found: list[str] = field(default_factory=list)

    def run(self, script: str) -> None:
        self.files.budget.spend(len(script) // 64 + len(self.variables) // 16)
        piped: Content = ()
        groups: list[tuple[str, list[Source]]] = []
        for command in commands(script, self.variables):
            self.files.budget.spend(4 * len(command.words))
            given = piped + self._read([command.reads] if command.reads else [])
            if command.text is not None:
                given += self._text(command.text)
            if command.name in ("(", "{"):
                groups.append((self.folder, []))
            elif command.name in (")", "}") and groups:
                folder, printed = groups.pop()
                self.folder, given = folder if command.name == ")" else self.folder, tuple(printed)
            output = self._output(command, given)
            piped = output if command.is_piped else ()
            if command.writes:
                self._write(command.writes, output, appends=command.appends)
            elif groups and not command.is_piped:
                groups[-1][1].extend(output)
            if not command.is_piped:
                self._found = []

    def _output(self, command: Command, given: Content) -> Content:
        """Do what the command does, and return what it prints."""
        name, operands = command.name, command.operands()
        if name in ("echo", "printf"):
            return self._printed(command)
        if name in ("cd", "pushd"):
            self.folder = self._path(operands[0] if operands else "/root")
        elif name in ("rm", "unlink", "shred"):
            for path in self._found + self._matching(operands):
                self.files.remove(path)
        elif name in ("cp", "mv", "rsync", "install"):
            self._copy(command)
        elif name == "mkdir":
            for operand in operands:
                self.files.folder(self._path(operand))
        elif name == "find":
            self._find(command)
        elif name in ("tar", "unzip"):
            return self._archive(command, given)
        elif _FILTER.fullmatch(name):
            return self._filter(command, given)
        elif name == "git":
            self._git(command, given)
        elif name == "patch":
            self._patch(self._path(command.value("-d", "--directory") or "."), command, given)
        elif name not in _LOOKS_ONLY:
            self._program(command, given)
        return ()

    def _path(self, word: str) -> str:
        return absolute(self.folder, re.sub(r"^(?:\$PWD|\$\{PWD\}|\$\(pwd\))", ".", word))

    def _matching(self, words: Iterable[str]) -> list[str]:
        patterns = []
        for word in words:
            braces = _BRACES.search(word) if len(word) < 1024 else None
            patterns += [word.replace(braces[0], choice) for choice in braces[1].split(",")] if braces else [word]
        return [path for each in patterns if each for path in self.files.glob(self._path(each), hidden=False)]

    def _read(self, words: Iterable[str]) -> Content:
        return tuple(source for path in self._matching(words) for source in self.files.sources(path))

    def _text(self, text: str) -> Content:
        self.files.budget.spend(len(text) // 64)
        return (self.origin._replace(member="", data=text.encode(errors="replace")),)

    def _write(self, word: str, content: Content, *, appends: bool = False) -> None:
        if not (path := self._path(word)).startswith("/dev/"):
            old = self.files.get(path) if appends else None
            self.files.put(path, old + content if isinstance(old, tuple) else content)

    def _printed(self, command: Command) -> Content:
        words = [word for word in command.words[1:] if not re.fullmatch(r"-[neE]+|--", word)]
        if command.name == "echo":
            text = " ".join(words) + ("" if command.has("-e?ne?") else "\n")
        elif words[1:]:
            text = ("\n" if "\\n" in words[0] else "").join([*words[1:], ""])
            text = re.sub(r"%[sb]|\\n", "", words[0]) + text
        else:
            text = "".join(words)
        return self._text(text.replace("\\n", "\n")) + self._read(re.findall(r"\$\((?:cat |< ?)([^()\s]+)\)", text))

    def _filter(self, command: Command, given: Content) -> Content:
        name, operands = command.name, command.operands()
        if name == "tee":
            for operand in operands:
                self._write(operand, given, appends=command.has("-a|--append"))
            return given
        content = given + self._read(operands)
        if name == "base64" and command.has(r"-\w*[dD]\w*|--decode"):
            with suppress(binascii.Error):
                data = binascii.a2b_base64(content_of(self.task, content) + b"==")
                self.files.budget.spend(len(data) // 64)
                if data:
                    content = (content[0]._replace(data=data, line=self.origin.line),)
            if target := command.value("-o", "--output"):
                self._write(target, content)
        elif name in ("sed", "awk"):
            self.files.used.update(self._text(" ".join(operands)))
        elif re.search("zip|xz|zstd", name) and not command.has(r"-\w*c\w*|--stdout"):
            # The search unpacks, so only the name changes.
            for path in self._matching(operands):
                stem, suffix = re.subn(r"\.(?:gz|xz|bz2|zst)$", "", path)
                moved = self.files.sources(path)
                if not command.has("-d?kd?|--keep"):
                    self.files.detach(path)
                self.files.put(stem if suffix else f"{path}.{'gz' if name == 'gzip' else name}", moved)
        return content

    def _copy(self, command: Command) -> None:
        operands = command.operands("-t", "-m", "-o", "-g", "--exclude")
        into = command.value("-t", "--target-directory")
        if not (word := into or (operands.pop() if operands else None)):
            return
        target = self._path(word)
        is_folder = bool(into or word.endswith(("/", ".")) or isinstance(self.files.get(target), dict))
        for operand in operands:
            spills = operand.endswith("/.") or operand == "." or (command.name == "rsync" and operand.endswith("/"))
            paths = self._matching([operand])
            self.files.budget.spend(len(paths) * len(command.words) // 4)
            for path in paths:
                enters = (is_folder or len(operands) > 1 or "*" in operand) and not (spills or command.has(r"-\w*T"))
                to = join(target, basename(path)) if enters else target
                copied = self.files.walk(path)
                if command.name == "mv":
                    self.files.detach(path)
                excluded = command.value("--exclude") or ""
                for name, content in copied:
                    if not any(matches_name(part, excluded.strip("/")) for part in name.split("/")[1:]):
                        self.files.put(to + name, content)

    def _find(self, command: Command) -> None:
        starts = command.words[1 : next((n for n, word in enumerate(command.words) if word[:1] in "-(!"), None)]
        names = [after for word, after in zip(command.words, command.words[1:], strict=False) if word.endswith("name")]
        if command.has("!|-not") or not (names or command.has("-mindepth")):
            return
        for start in self._matching(starts or ["."]):
            for below, _ in self.files.walk(start):
                parts = below.split("/")
                self.files.budget.spend(len(parts) * len(names) // 2)
                hits = (n for n, part in enumerate(parts) if n and any(matches_name(part, x) for x in names or "*"))
                if depth := next(hits, 0):
                    self._found.append(join(start, *parts[1 : depth + 1]))
        if command.has("-delete|(?:.*/)?rm"):
            for path in self._found:
                self.files.remove(path)

    def _archive(self, command: Command, given: Content) -> Content:
        operands = command.operands("-C", "-d", "--directory")
        folder = self._path(command.value("-C", "-d", "--directory") or ".")
        mode = "".join(command.words[1:2])
        if command.name == "tar" and (
            command.has(r"-(?=.*c)[a-zA-Z]++|--create") or re.fullmatch(r"(?=.*c)\w++", mode)
        ):
            operands = operands[not mode.startswith("-") :]
            target = operands.pop(0) if operands and not command.is_piped and not command.writes else None
            content = self._read(join(folder, operand) for operand in operands)
            if target:
                self._write(target, content)
            return content
        strip = command.value("--strip-components", "--strip") or "0"
        for source in joined(given + self._read([*operands, command.value("--file") or ""])):
            unpack(self.task, self.files, source, folder, int(strip[:4]) if strip.isdecimal() else 0)
        return ()

    def _program(self, command: Command, given: Content) -> None:
        name, operands = command.name, command.operands("-o")
        code = [word for word in command.words[1:] if re.search(r"\s|\(|.{60}", word)]
        self.files.used.update(joined(given), self._read(command.words), *map(self._text, code))
        if name in SHELLS and command.has(r"-\w*c"):
            script = self._text(operands[0] if operands else "")
        elif name == "su":
            script = self._text(command.value("-c") or "")
        elif name in SHELLS or not name:
            script = self._read(operands[:1]) or given
        elif "/" in command.words[0] or name.endswith(".sh"):
            script = self._read(command.words[:1]) or self._read([f"/usr/local/bin/{name}"])
        else:
            script = ()
        text = content_of(self.task, script).decode(errors="replace")
        if text and "\0" not in text and not re.match(r"#!(?!.*sh\b)", text):
            if self.depth >= _DEEPEST_SCRIPT:
                return
            origin = self.origin._replace(path=script[0].path)
            variables = self.variables | {str(n): word for n, word in enumerate(operands[name in SHELLS :], 1)}
            inner = Shell(self.task, self.files, origin, self.folder, variables, self.depth + 1)
            inner.run(text)
            self.folder = inner.folder if name in ("source", ".") else self.folder
            return
        for program in (*code, command.text or ""):
            # A program that edits a file quotes the text that it takes out, too.
            if not re.search(r"\.replace\(|re\.sub", program):
                for match in _WRITTEN_BY_CODE.findall(program)[:16]:
                    self._write("".join(match), self._text(program))

    def _patch(self, folder: str, command: Command, given: Content) -> None:
        patches = tuple(joined(given + self._read(command.operands("-d", "-C"))))
        self.files.used.update(patches)
        top, state = self._repository(folder)
        if state and state.has_commits:
            self._keep(top, replace(state, patches=state.patches + patches))

    def _repository(self, folder: str) -> tuple[str, GitState | None]:
        top = folder
        while self.files.get(join(top, ".git")) is None and top != "/":
            top = dirname(top)
        content = self.files.get(join(top, GIT_STATE))
        return (top, content[0].git) if isinstance(content, tuple) else (folder, None)

    def _keep(self, folder: str, state: GitState) -> None:
        self.files.put(join(folder, GIT_STATE), (self.origin._replace(data=None, git=state),))

    def _git(self, command: Command, given: Content) -> None:
        folder, words = self.folder, command.words[1:]
        while words and words[0].startswith("-"):
            folder = absolute(folder, words[1]) if words[0] == "-C" and words[1:] else folder
            words = words[2 if words[0] in ("-C", "-c") else 1 :]
        git = Command(words)
        operands = git.operands("-b", "-B", "-c", "-o", "-j", "-m", "--branch", "--depth", "--filter", "--origin")
        if git.name == "clone" and operands:
            self._clone(folder, git, operands)
            return
        if git.name in ("apply", "am"):
            self._patch(folder, git, given)
            return
        if git.name == "init":
            folder = absolute(folder, "".join(operands[:1]))
            if self.files.get(join(folder, ".git")) is None:
                self._keep(folder, GitState(has_commits=False, only=""))
            return
        folder, state = self._repository(folder)
        if state is None and self.files.get(join(folder, ".git")) is not None:
            return  # It comes from the bundle, where it is found by its name.
        if git.name == "commit":
            work = [content for name, content in self.files.walk(folder) if not name.startswith("/.git/")]
            self._write(join(folder, ".git/objects/\0"), tuple(x for each in work for x in each), appends=True)
        # With no state, the base image must have brought the repository.
        if (after := _after(state or GitState(), git, operands)) != (state or GitState()):
            self._keep(folder, after)

    def _clone(self, folder: str, git: Command, operands: list[str]) -> None:
        url = operands[0]
        target = absolute(folder, operands[1] if operands[1:] else basename(url.rstrip("/")).removesuffix(".git"))
        if local := self._read([url.removeprefix("file://")]):
            self.files.put(join(target, ".git/objects/\0"), tuple(source for source in local if not source.git))
            return
        ref = git.value("-b", "--branch", "--revision")
        if ref and git.has("--depth.*|--single-branch|--revision.*"):
            self._keep(target, GitState(url, only=ref))
        else:
            self._keep(target, GitState(url, checked_out=ref if ref and re.search(r"\d\.\d", ref) else None))


def _after(state: GitState, git: Command, operands: list[str]) -> GitState:
    """The state that a git command leaves."""
    if git.name == "commit":
        return replace(state, has_commits=True)
    if git.name == "remote" and operands[:1] == ["add"]:
        return replace(state, url=state.url or operands[-1])
    if git.name in ("fetch", "pull"):
        only = operands[1] if operands[1:] and state.only in ("", operands[1]) else None
        if operands[1:] and state.only and not state.checked_out and not _TIP.fullmatch(operands[1]):
            only = operands[1]  # Nothing tells which of the two is the later.
        return replace(state, url=state.url or "".join(operands[:1]), has_commits=True, only=only)
    if git.name in ("checkout", "switch", "reset", "revert") and operands and git.words[1] != "--":
        ref, is_own = operands[0], state.only == ""
        is_commit = bool(re.search(r"[~^$]|\d\.\d|^[0-9a-f]{7,64}$|^FETCH_HEAD$", ref))
        goes_back = bool(RELATIVE_COMMIT.search(ref)) or git.name == "revert"
        if not is_own and (goes_back or (is_commit and state.only is None)):
            return replace(state, checked_out=f"{ref}^" if git.name == "revert" else ref)
    if git.name == "prune" or (git.name == "gc" and git.has("--prune=(?:now|all)")):
        return replace(state, cleaning=state.cleaning | {"objects"})
    if git.name in ("remote", "update-ref", "branch", "tag") and git.has("rm|remove|-[dD]|--delete|--stdin"):
        return replace(state, cleaning=state.cleaning | {"refs"})
    return state
