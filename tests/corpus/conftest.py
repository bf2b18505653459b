from tests.dedup.conftest import scan  # noqa: F401
