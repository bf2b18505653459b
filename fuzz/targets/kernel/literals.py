from bundlekit._util._literals import first_places
from fuzz.targets.kernel.buffers import Checks


def literals(data: bytes) -> None:
    """The first line names the literals."""
    names, _, text = data.partition(b"\n")
    sought = tuple(name for name in dict.fromkeys(names.split(b" ")) if len(name) >= 3)[:255]
    assert list(first_places(text, sought).items()) == [(name, text.find(name)) for name in sought if name in text]


CHECKS: Checks = {literals: lambda: [b"ghp_ ghp AKIA sk-ant end\nx = 'sk-an' + 'ghp_AKIA' + end"]}
