"""Every C extension gives what the Python that stands in for it gives. An input's first byte chooses the check."""

from collections.abc import Iterator

from fuzz.targets.kernel import corpus, fingerprint, literals

WORDS = [*fingerprint.WORDS, *corpus.WORDS]
_CHECKS = {**fingerprint.CHECKS, **corpus.CHECKS, **literals.CHECKS}
_ORDER = list(_CHECKS)


def seeds() -> Iterator[bytes]:
    for number, examples in enumerate(_CHECKS.values()):
        yield from (bytes([number]) + example for example in examples())


def check(data: bytes) -> str:
    chosen = _ORDER[data[0] % len(_ORDER) if data else 0]
    chosen(data[1:])
    return chosen.__name__
