import pytest

import bundlekit
from tests.dedup.samples import SECRET, write


@pytest.fixture
def scan(tmp_path):
    """Scans a corpus for a folder, each given as names and contents. The folder holds SECRET unless told otherwise."""

    def run(corpus, files=None, **options):
        for folder, contents in (("corpus", corpus), ("repo", {"a.py": SECRET} if files is None else files)):
            (tmp_path / folder).mkdir(exist_ok=True)
            for name, content in contents.items():
                write(tmp_path / folder / name, content)
        return bundlekit.dedup(tmp_path / "repo", against=tmp_path / "corpus", **options)

    return run
