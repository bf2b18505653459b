"""What a scan keeps of each document, and of a target that the corpus holds in pieces."""

import io
import tarfile

import numpy as np
import pytest
from msgspec.structs import replace

from bundlekit._corpus.shards import find_corpus
from bundlekit._dedup.runner import Execution
from bundlekit._dedup.search import scan_all
from bundlekit._fingerprint import backend
from bundlekit._fingerprint.scoring import fingerprint
from tests.dedup.samples import code, jsonl, rows_of, write
from tests.dedup.test_crowds import swept
from tests.dedup.test_scan_all import READING, query_of

TEXT = code("pieces", 400)
CHUNKS = [TEXT[start : start + 2000] for start in range(0, len(TEXT), 2000)]


def cover_of(found):
    return [(each.hits, each.new.tolist(), each.shared.tolist()) for each in found.cover[0]]


@pytest.mark.parametrize("name", ["numpy", backend.backend_name()])
def test_the_cover_has_each_chunk_once_however_the_corpus_is_cut(monkeypatch, tmp_path, name):
    query, targets = query_of(TEXT)
    expected = cover_of(swept(query, CHUNKS))
    assert len(expected) >= len(CHUNKS) - 1
    assert len(np.concatenate([new for _, new, _ in expected])) > 0.75 * len(targets[0].values)
    monkeypatch.setattr(backend, "backend_name", lambda: name)
    repeated = [chunk for chunk in CHUNKS for _ in range(8)]
    cut = [repeated[start : start + 21] for start in range(0, len(repeated), 21)]
    assert cover_of(swept(query, repeated)) == expected
    assert cover_of(swept(query, *cut, execution=Execution(2))) == expected
    assert cover_of(swept(query, *cut, execution=Execution(work_dir=tmp_path))) == expected


def tarred(content):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for number in range(7):
            member = tarfile.TarInfo(f"{number}.py")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.mark.parametrize("form", ["files", "rows", "archive", "edited"])
def test_a_sighting_tells_its_documents_kind_and_length(tmp_path, form):
    text = "# @generated\n" + TEXT
    corpus = {
        "files": {f"{number}.py": text for number in range(7)},
        "rows": {"a.jsonl": jsonl(rows_of(*[text] * 7))},
        "archive": {"a.tar": tarred(text.encode())},
        "edited": {f"{number}.py": text + "\n" for number in range(7)},
    }[form]
    for name, content in corpus.items():
        write(tmp_path / name, content)
    reading = replace(READING, hashed_sizes={len(text)})
    found = scan_all(query_of(text)[0], [find_corpus(str(tmp_path))], reading, Execution(), None).sightings
    expected = (form != "edited", "generated", len(fingerprint(text.encode())[0]))
    assert [(each.is_exact, each.common, each.length) for each in found.best[0]] == [expected] * 5
