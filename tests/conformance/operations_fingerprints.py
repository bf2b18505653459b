from pathlib import Path

from bundlekit._fingerprint.scheme import as_utf8
from bundlekit._fingerprint.scoring import all_shingles, blind_fingerprint, fingerprint


def text_fingerprints(path):
    text = as_utf8(Path(path).read_bytes())
    values, words = fingerprint(text)
    sets = {"shingles": all_shingles(text), "fingerprints": values, "blind": blind_fingerprint(text)}
    return {"words": words} | {key: [f"{value:016x}" for value in each.tolist()] for key, each in sets.items()}


OPERATIONS = {"text-fingerprints": text_fingerprints}
