"""Texts and corpora for the dedup tests."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq


def code(seed, lines=40):
    chance = random.Random(seed)
    names = [f"name_{chance.randrange(10**8)}" for _ in range(4 * lines)]
    return "".join("    {} = {}({}, '{}')\n".format(*names[4 * line : 4 * line + 4]) for line in range(lines))


SECRET = code("secret")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def parquet(columns, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue().to_pybytes()


def rows_of(*texts):
    return [{"id": f"doc-{row}", "text": text} for row, text in enumerate(texts)]


def found(report):
    return [(match.path, match.kind, match.document.source, match.document.row) for match in report.matches]


def gaps(report):
    return {(finding.code, finding.path) for finding in report.findings if finding.code.startswith("corpus.")}
