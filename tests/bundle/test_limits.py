import tarfile

import pytest

from bundlekit import Limits
from tests.support import ENVELOPE, Item, tar_bytes, zip_bytes

MEASURES = {
    "max_entries": lambda bundle: bundle.read("PROVENANCE.files").count(b"\n") - 1,
    "max_listing_size": lambda bundle: len(bundle.read("PROVENANCE.files")),
    "max_file_size": lambda bundle: len(bundle.read("manifest.json")),
    "max_total_size": lambda bundle: sum(len(item.content) for item in bundle.items() if "PROVEN" not in item.name),
    "max_document_size": lambda bundle: len(bundle.read("PROVENANCE.sig")),
    "max_json_depth": lambda bundle: 4,
}


def test_defaults_are_those_of_the_format():
    limits = Limits()
    assert (limits.max_entries, limits.max_json_depth) == (5_000_000, 64)
    assert (limits.max_listing_size, limits.max_file_size, limits.max_total_size) == (1 << 30, 64 << 30, 1 << 40)
    assert (limits.max_document_size, limits.max_window_size) == (32 << 20, 128 << 20)


@pytest.mark.parametrize("limit", MEASURES)
def test_limit_allows_its_value_and_names_its_option_one_past_it(bundle, carrier, limit):
    value, delivery = MEASURES[limit](bundle.sealed()), bundle.carried(carrier)
    assert delivery.verify(limits=Limits(**{limit: value})).verdict == "pass"
    outcome = delivery.verify(limits=Limits(**{limit: value - 1}))
    assert outcome.errors == {"limit.exceeded"}
    assert "--" + limit.replace("_", "-") in outcome.said("limit.exceeded")


@pytest.mark.parametrize("longest", ["/".join(["é" * 102] * 5), "d/" * 63 + "f"], ids=["bytes", "depth"])
def test_path_is_allowed_at_the_fixed_limit_and_refused_past_it(bundle, forger, carrier, longest):
    assert bundle.write(longest, "a").sealed().carried(carrier).verify().verdict == "pass"
    bundle.remove(longest).write(longest + ("/f" if longest.isascii() else "f"), "a")
    assert bundle.sign().errors == forger.sign().carried(carrier).verify().errors == {"limit.exceeded"}


def test_ratio_of_compression_has_no_limit(bundle):
    archive = bundle.write("zeros", bytes(8 << 20)).packed()
    assert len(archive.read()) < 8 << 10
    assert archive.verify().verdict == "pass"


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("example/README.md", "tree.file-modified"),
        ("example/bomb", "tree.file-unexpected"),
        ("beside/bomb", "tree.file-unexpected"),
        ("example/PROVENANCE.files", "archive.duplicate-entry"),
    ],
)
def test_bomb_is_refused_at_its_header(bundle, name, code):
    """The content is absent, so a reader that went on would report a truncation."""
    bomb = tarfile.TarInfo(name)
    bomb.size = 10 << 30
    envelope = tar_bytes(Item(f"example/{each}", bundle.sealed().read(each)) for each in ENVELOPE)
    assert bundle.archive(envelope[:-1024] + bomb.tobuf()).verify().errors == {code}


@pytest.mark.parametrize("container", [tar_bytes, zip_bytes])
@pytest.mark.parametrize("flood", ["empty files", "folders", "repeats"])
def test_flood_of_members_stops_near_the_signed_sizes(bundle, monkeypatch, container, flood):
    monkeypatch.setattr("bundlekit._integrity.members.SLACK", 0)
    repeat = Item("example/README.md", bundle.read("README.md"))
    kind = "d" if flood == "folders" else "f"
    extras = [repeat if flood == "repeats" else Item(f"example/{number}", kind=kind) for number in range(200)]
    items = bundle.sealed().items() + extras
    outcome = bundle.archive(container(items if container is tar_bytes else items[::-1])).verify()
    assert outcome.verdict == "fail"
    assert "the rest was not read" in outcome.report.to_json()
