"""Copies that are wrapped, cut up or reworded are found with default options, and look-alikes are not."""

import html
import json
import random
import re

import pytest

import bundlekit
from tests.dedup.samples import code, jsonl, rows_of, write
from tests.dedup.sketching.test_sketching import diff
from tests.fingerprint.test_channels import CODE, renamed
from tests.fingerprint.test_views import PREFIXES, prefixed

INSTRUCTION = """When a customer returns part of an order, the refund currently ignores the discount that was applied
at checkout, so we pay back more than we charged. Change the refund calculation so that each returned item is credited
at its discounted price, rounded down to whole cents. Shipping is refunded only if every item comes back within thirty
days. Keep the public interface as it is, and raise an error for quantities above those ordered."""
CHINESE = "顾客退回订单中的部分商品时，退款金额必须按照折扣之后的价格计算。"
JAPANESE = "顧客が注文の一部を返品した場合、返金額は割引後の価格で計算してください。"
PAGE = code("page", 600)


def kinds(report):
    return {(match.path, match.kind) for match in report.matches}


def highlighted(text):
    def spans(line):
        return re.sub(
            r"\w+|[^\w\s]+", lambda token: f'<span class="t{len(token[0])}">{html.escape(token[0])}</span>', line
        )

    rows = (
        f'<tr><td id="L{number}" class="blob-num">{number}</td><td class="blob-code">{spans(line)}</td></tr>'
        for number, line in enumerate(text.splitlines(), 1)
    )
    return f"<html><body><table>{''.join(rows)}</table></body></html>"


@pytest.mark.parametrize("prefix", PREFIXES)
def test_code_behind_a_prefix(scan, prefix):
    chat = json.dumps([{"role": "tool", "content": prefixed(CODE, prefix)}])
    assert kinds(scan({"a.jsonl": jsonl(rows_of(PAGE + chat))}, {"a.py": CODE})) == {("a.py", "near")}


def test_a_whole_repo_as_grep_prints_it(scan):
    files = {f"src/part{number % 3}/f{number}.py": code(number, 7 + number) for number in range(20)}
    lines = (f"{path}:{n}:{line}" for path, text in files.items() for n, line in enumerate(text.splitlines(True), 1))
    report = scan({"out.txt": "".join(lines)}, files)
    assert {match.path: match.containment for match in report.matches} == dict.fromkeys(files, 1.0)


@pytest.mark.parametrize("wrap", [highlighted, html.escape, lambda text: json.dumps(highlighted(text))])
@pytest.mark.parametrize("change", [str, renamed])
def test_code_in_html(scan, wrap, change):
    report = scan({"a.jsonl": jsonl(rows_of(wrap(change(CODE))))}, {"a.py": CODE})
    assert [(match.kind, match.containment) for match in report.matches] == [("near", 1.0)]


def test_code_in_chunks(scan):
    text = "".join(re.sub("ledger|account|paid", rf"\g<0>{number}", CODE) for number in range(12))
    chunks = [text[start : start + 1000] for start in range(0, len(text), 1000)]
    assert {match.path for match in scan({"a.jsonl": jsonl(rows_of(*chunks))}, {"a.py": text}).matches} == {"a.py"}


@pytest.fixture
def instruction_matches(tmp_path):
    def run(instruction, document, repo=CODE):
        write(tmp_path / "task/manifest.json", "{}")
        write(tmp_path / "task/env/instruction.md", instruction)
        write(tmp_path / "task/env/environment/repo/a.py", repo)
        corpus = write(tmp_path / "corpus.jsonl", jsonl(rows_of(document)))
        report = bundlekit.dedup(tmp_path / "task", against=corpus)
        assert report.corpus.documents
        return [(match.kind, match.containment) for match in report.matches if match.role == "instruction"]

    return run


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_regular", [True, False])
def test_an_instruction_with_one_word_in_five_changed(instruction_matches, seed, is_regular):
    words = INSTRUCTION.split()
    changed = (
        range(seed, len(words), 5) if is_regular else random.Random(seed).sample(range(len(words)), len(words) // 5)
    )
    copy = " ".join("other" if place in changed else word for place, word in enumerate(words))
    [(kind, containment)] = instruction_matches(INSTRUCTION, PAGE * (seed % 2) + copy + "\n" + PAGE * (seed % 2))
    assert kind == "near"
    assert 0.55 <= containment <= 0.8


def test_an_instructions_phrases_scattered_over_a_page_are_no_match(instruction_matches):
    words = INSTRUCTION.split()
    page = "".join(" ".join(words[start : start + 5]) + code(start, 10) for start in range(0, len(words), 5))
    assert not instruction_matches(INSTRUCTION, page)


def test_another_task_from_a_template_is_no_match(instruction_matches):
    def filled(seed):
        words = INSTRUCTION.split()
        return " ".join(" ".join(words[at : at + 9]) + code(f"{seed}{at}", 2) for at in range(0, len(words), 9))

    assert not instruction_matches(filled("ours"), filled("theirs"))


def test_what_an_instruction_quotes_from_the_repo_is_not_sought_reworded(instruction_matches):
    quote = code("quote", 14)
    copy = " ".join(word if place % 6 else "other" for place, word in enumerate((quote * 2).split()))
    assert not instruction_matches(INSTRUCTION + quote, copy, repo=quote)


@pytest.mark.parametrize(
    ("text", "changes"), [(CHINESE, {"订单": "包裹", "折扣": "优惠"}), (JAPANESE, {"注文": "商品", "割引": "値下げ"})]
)
def test_a_short_unspaced_text_with_two_words_changed(scan, instruction_matches, text, changes):
    copy = PAGE + re.sub("|".join(changes), lambda word: changes[word[0]], text)
    assert kinds(scan({"a.txt": copy}, {"note.txt": text})) == {("note.txt", "near")}
    assert [kind for kind, _ in instruction_matches(text, copy)] == ["near"]
    assert not instruction_matches(text, text[:14] + "，仓库需要在三天之内检查商品是否完好")


@pytest.mark.parametrize("lines", [1, 3, 30])
@pytest.mark.parametrize("form", ["<span>{}</span>\n", "await {}\n"])
def test_a_patch_that_only_unwraps_is_not_found_in_the_file_it_starts_from(tmp_path, form, lines):
    plain = code("unwrapped", 30).splitlines()
    old = "".join(map(form.format, plain))
    new = "".join(
        f"{line}\n" if 0 <= number - 10 * (lines < 9) < lines else form.format(line)
        for number, line in enumerate(plain)
    )
    write(tmp_path / "task/manifest.json", "{}")
    write(tmp_path / "task/env/environment/repo/a.py", old)
    write(tmp_path / "task/env/solution/canonical.patch", diff(old, new))
    for document, is_found in ((PAGE + old, False), (diff(old, new), True)):
        report = bundlekit.dedup(tmp_path / "task", against=write(tmp_path / "corpus.jsonl", jsonl(rows_of(document))))
        assert any(match.role == "solution" for match in report.matches) == is_found


def table(cell, seed=0, columns=6, rows=200):
    chance = random.Random(seed)
    return "".join(",".join(str(cell(chance, row, column)) for column in range(columns)) + "\n" for row in range(rows))


def as_html(csv):
    cells = csv.replace(",", '</td><td class="col2">').replace("\n", "</td></tr>\n<tr><td>")
    return f"<table><tr><td>{cells}</table>"


@pytest.mark.parametrize("wrap", [str, as_html, json.dumps, lambda csv: csv.replace(",", " | ")])
@pytest.mark.parametrize(
    "cell",
    [
        lambda chance, row, column: round(chance.uniform(0, 100), 2),
        lambda chance, row, column: chance.randrange(1000) if column > 1 else [row, f"2024-01-{row % 28 + 1}"][column],
    ],
)
def test_a_table_of_numbers_inside_a_page(scan, wrap, cell):
    corpus = {"a.txt": PAGE + wrap(table(cell)) + PAGE, "b.txt": table(cell, seed=1, rows=5000)}
    report = scan(corpus, {"data.csv": table(cell)})
    assert [(match.kind, match.document.source) for match in report.matches] == [("near", "a.txt")]


@pytest.mark.parametrize(
    "cell",
    [
        lambda chance, row, column: 10_000 + 6 * row + column,
        lambda chance, row, column: (row + 100) * (column + 100),
        lambda chance, row, column: chance.randrange(2),
        lambda chance, row, column: f"{chance.randrange(2):.18e}",
        lambda chance, row, column: chance.randrange(10),
    ],
)
def test_numbers_that_anyone_could_write_are_no_match(scan, cell):
    assert not scan({"a.txt": PAGE + table(cell, rows=5000)}, {"data.csv": table(cell)}).matches
