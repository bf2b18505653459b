"""Finding the bundle inside an archive."""

import pytest

from tests.support import Bundle, Item, items_of, tar_bytes, zip_bytes

pytestmark = pytest.mark.parametrize("container", [tar_bytes, zip_bytes])


@pytest.mark.parametrize("prefix", ["", "example/", "wrapper/example/"])
def test_signed_bundle_inside_the_bundle_is_only_content(bundle, other_key, container, prefix):
    Bundle.example(bundle / "A", other_key).sealed()
    outcome = bundle.archive(container(items_of(bundle.sealed(), prefix))).verify(strict=True)
    assert (outcome.verdict, outcome.report.bundle) == ("pass", bundle.verify().report.bundle)


def test_second_bundle_beside_the_first_fails(bundle, container):
    items = items_of(bundle.sealed(), "b/") + items_of(bundle, "a/")
    assert bundle.archive(container(items)).verify().errors == {"tree.file-unexpected"}


def test_finder_litter_beside_the_root_is_a_warning(bundle, container):
    litter = [Item("__MACOSX", kind="d"), Item("__MACOSX/example/._run", b"\0\5\x16\7")]
    outcome = bundle.archive(container(litter + bundle.sealed().items())).verify()
    assert (outcome.verdict, outcome.warnings) == ("pass", {"tree.litter"})


def test_unsigned_or_buried_bundle_has_no_provenance(bundle, container):
    assert bundle.archive(container(bundle.items())).verify().errors == {"provenance.missing"}
    assert bundle.archive(container(items_of(bundle.sealed(), "a/b/c/"))).verify().errors == {"provenance.missing"}
