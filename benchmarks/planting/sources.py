"""Which real files may be planted, and as much of their syntax as the copies need."""

import ast
import keyword
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path, PurePath

from benchmarks.data.cache import files_under
from benchmarks.data.corpus import text_of
from benchmarks.data.packages import Package

ENDINGS = (".py", ".js", ".ts", ".tsx")
LONGEST_LINE = 500
LARGEST_FILE = 100_000
SMALL_WORDS, ORDINARY_WORDS = 13, 50
WORD = re.compile(r"\b[^\W\d]\w*")

_STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_LONG_STRING = r"""(?s:\"\"\"(?:\\.|[^\\])*?\"\"\"|'''(?:\\.|[^\\])*?''')"""
_NAME = r"(?P<name>\b[^\W\d]\w*)"
_PYTHON = re.compile(
    rf"(?P<comment>#.*|(?:\A|(?<=:\n))[ \t]*r?{_LONG_STRING})"
    rf"|(?:\b[rbfRBF]{{1,2}})?(?:{_LONG_STRING}|{_STRING})|{_NAME}"
)
_SCRIPT = re.compile(rf"(?P<comment>//.*|(?s:/\*.*?\*/))|{_STRING}|(?s:`(?:\\.|[^`\\])*`)|\\.|{_NAME}")
_SCRIPT_KEYWORDS = """abstract any as async await boolean break case catch class const continue debugger declare default
delete do else enum export extends false finally for from function if implements import in infer instanceof interface
keyof let namespace never new null number of private protected public readonly return static string super switch this
throw true try type typeof undefined unknown var void while with yield"""
_RUBY = re.compile(rf"{_STRING}|(?P<comment>#(?!\{{).*)|\\.|{_NAME}")
_RUBY_KEYWORDS = """alias and begin break case class def defined do else elsif end ensure false for if in module next
nil not or redo rescue retry return self super then true undef unless until when while yield"""
_OTHER_KEYWORDS = {
    ".java": "assert byte char double final float int long native package record short synchronized throws volatile",
    ".go": "chan defer fallthrough func go goto map nil package range select struct",
    ".php": "and array echo elseif final fn foreach list match or php print require trait use",
}
_APPLICATION_CODE = re.compile(r"(?:(?:app|lib)/.*\.(?:rb|php)|(?:.*/)?src/main/.*\.java|(?!vendor/).*(?<!_test)\.go)")
_COPIED = re.compile(r"/(?:migrations|static|vendor|project_template)/|/lunr|/manage\.py")
_LICENCE_HEADER = re.compile(r"(?is)\A\s*/\*(?:(?!\*/).)*?(?:copyright|licen[cs]e).*?\*/")
_SCRIPT_FUNCTION = re.compile(
    r"^( *|\t*)(?!\s|(?:if|for|while|switch|catch)\b)"
    r"(?:(?:export |default |async )*function\b.*|(?:export )?const \w+.*=> \{|(?:\w+ )*\w+ ?\(.*\).* \{)\n"
    r"(?:(?:\1[\s)>].*|\1\}.*\{)?\n)*?\1\}[;,)]*$",
    re.MULTILINE,
)


def words_in(text: str) -> int:
    return len(WORD.findall(text))


@dataclass(frozen=True)
class Source:
    path: str
    text: str

    @cached_property
    def words(self) -> int:
        return words_in(self.text)

    @property
    def is_python(self) -> bool:
        return self.path.endswith(".py")

    @property
    def tokens(self) -> re.Pattern[str]:
        """Matches each `comment` (docstrings too), each `name`, and each string, so that its inside is passed over."""
        return _PYTHON if self.is_python else _RUBY if self.path.endswith(".rb") else _SCRIPT

    @property
    def keywords(self) -> frozenset[str]:
        ending = PurePath(self.path).suffix
        words = _RUBY_KEYWORDS if ending == ".rb" else f"{_SCRIPT_KEYWORDS} {_OTHER_KEYWORDS.get(ending, '')}"
        return frozenset(keyword.kwlist if self.is_python else words.split())

    def functions(self) -> list[str]:
        if not self.is_python:
            return [found[0] for found in _SCRIPT_FUNCTION.finditer(self.text)]
        lines = self.text.split("\n")
        return [
            "\n".join(lines[node.lineno - 1 : node.end_lineno])
            for node in ast.walk(ast.parse(self.text.encode()))
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        ]


def sources_of(package: Package) -> Iterator[Source]:
    """The package's source files, by their path inside it. Where there is a `src`, the rest is compiled from it."""
    root = package.unpacked()
    for path in files_under(root / "src" if (root / "src").is_dir() else root):
        text = text_of(path) if path.name.endswith(ENDINGS) else ""
        if _is_eligible(text):
            yield Source(path.relative_to(root).as_posix(), text)


def _is_eligible(text: str) -> bool:
    return 0 < len(text) <= LARGEST_FILE and max(map(len, text.split("\n"))) <= LONGEST_LINE


def application_sources(root: Path) -> list[Source]:
    """The hand-written Ruby, Java, Go and PHP files of an application, under its folder's name."""
    paths = (path.relative_to(root).as_posix() for path in files_under(root))
    texts = {text_of(root / path): path for path in paths if _APPLICATION_CODE.fullmatch(path)}
    return [
        Source(f"{root.name}/{path}", text)
        for text, path in texts.items()
        if _is_eligible(text)
        and "DO NOT EDIT" not in text
        and words_in(_LICENCE_HEADER.sub("", text)) >= ORDINARY_WORDS
    ]


def built_from(package: Package, source: Source) -> tuple[Path | None, Path | None]:
    """What the package ships of a file of its `src`: that file compiled, and a minified bundle that has it."""
    root, (_, folder, *rest) = package.unpacked(), PurePath(source.path).parts
    if folder != "src":
        return None, None
    inner = PurePath(*rest)
    compiled = (root / each / inner.with_suffix(".js") for each in ("dist", "build/modern", "lib/module", "."))
    minified = (root / each for each in ("dist/index.mjs", f"dist/{package.name}.esm.production.min.js"))
    return (
        next(filter(Path.is_file, compiled), None) if inner.suffix != ".js" else None,
        next((each for each in minified if each.is_file() and each.read_bytes().count(b"\n") < 10), None),
    )


def distinct_sources(packages: Sequence[Package]) -> list[list[Source]]:
    """For each package, its hand-written files of distinct content, under the package's name."""
    groups = (
        [Source(f"{package.slug}/{each.path}", each.text) for each in sources_of(package)] for package in packages
    )
    return [list({each.text: each for each in group if not _COPIED.search(each.path)}.values()) for group in groups]


def in_turn(groups: Sequence[Sequence[Source]], rng: random.Random) -> Iterator[Source]:
    """A random file of each group in turn, so that the largest package does not decide the figure."""
    for row in zip_longest(*(rng.sample(group, len(group)) for group in groups)):
        yield from filter(None, row)
