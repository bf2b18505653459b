"""Search JSONL shards for source files as an expert would: `search.py PEER QUERY.json CORPUS`.

The query is a list of texts. It prints a line for each text that a row holds: the text's number, the shard and the row.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from pathlib import Path

SHORTEST_LINE = 25
LEAST_SHARE = 0.2

Place = tuple[str, int]
Found = Iterator[tuple[int, Place]]
LineSearch = Callable[[list[bytes], Path], Iterable[tuple[Place, int]]]


def by_lines(search: LineSearch, texts: list[str], corpus: Path) -> Found:
    """A row holds a text if it has a fifth of its long lines. They are escaped, so that no JSON need be decoded."""
    own = [{line for line in map(str.strip, text.splitlines()) if len(line) >= SHORTEST_LINE} for text in texts]
    holders = defaultdict(list)
    for number, lines in enumerate(own):
        for line in lines:
            holders[json.dumps(line)[1:-1].encode()].append(number)
    numbers = list(holders.values())
    counts = Counter((number, place) for place, line in set(search(list(holders), corpus)) for number in numbers[line])
    return (pair for pair, count in counts.items() if count >= LEAST_SHARE * len(own[pair[0]]))


def with_ripgrep(lines: list[bytes], corpus: Path) -> Iterator[tuple[Place, int]]:
    numbers = {line: number for number, line in enumerate(lines)}
    command = ["rg", "--no-config", "--no-ignore", "-F", "-f", "-", "-o", "-n", "--no-heading", "."]
    printed = subprocess.run(command, input=b"\n".join(lines), cwd=corpus, capture_output=True, check=True).stdout
    for shard, row, line in (each.split(b":", 2) for each in printed.splitlines()):
        yield (os.path.basename(shard).decode(), int(row) - 1), numbers[line]


def with_hyperscan(lines: list[bytes], corpus: Path) -> list[tuple[Place, int]]:
    hyperscan, found = import_module("hyperscan"), []
    database = hyperscan.Database()
    database.compile(lines, list(range(len(lines))), flags=hyperscan.HS_FLAG_SINGLEMATCH, literal=True)
    for shard in corpus.iterdir():
        with shard.open("rb", 1 << 20) as rows:
            for row, text in enumerate(rows):
                database.scan(text, lambda line, *rest: found.append((rest[-1], line)), context=(shard.name, row))
    return found


def with_decon(texts: list[str], corpus: Path) -> Found:
    """Each text is the question of an eval. The settings are decon's own."""
    decon = import_module("decon")
    with tempfile.TemporaryDirectory() as evals, tempfile.TemporaryDirectory() as reports:
        with open(f"{evals}/query.jsonl", "w", encoding="utf-8") as file:
            for number, text in enumerate(texts):
                labels = {"eval_instance_index": number, "doc_id": number + 1, "fingerprint": str(number)}
                print(json.dumps({"eval_key": "query", "split": "test", "question": text, **labels}), file=file)
        printed = os.dup(1)
        os.dup2(2, 1)
        decon.detect(decon.Config(str(corpus), evals, reports))
        os.dup2(printed, 1)
        for report in Path(reports).glob("*.jsonl"):
            for match in map(json.loads, report.read_bytes().splitlines()):
                yield match["eval_instance_index"], (os.path.basename(match["training_file"]), match["training_line"])


def main(peer: str, query: str, corpus: str) -> None:
    texts, folder = json.loads(Path(query).read_bytes()), Path(corpus)
    searches: dict[str, LineSearch] = {"rg": with_ripgrep, "hyperscan": with_hyperscan}
    for number, place in with_decon(texts, folder) if peer == "decon" else by_lines(searches[peer], texts, folder):
        print(number, *place)


if __name__ == "__main__":
    main(*sys.argv[1:])
