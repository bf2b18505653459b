"""An index of earlier deliveries: one data file for each, so that a new one costs only its own reading."""

from contextlib import suppress
from pathlib import Path

import msgspec

from bundlekit._audit.traits import Traits
from bundlekit._dedup.earlier import Delivery, merged
from bundlekit._dedup.index import store
from bundlekit._dedup.index.manifest import (
    BUNDLES,
    Damaged,
    Manifest,
    Options,
    Part,
    new_manifest,
    read_manifest,
)

OPTIONS = Options("full", False, None, None)


class _Catalog(msgspec.Struct, frozen=True):
    deliveries: list[str]


def holds_deliveries(folder: Path) -> bool:
    """One whose manifest is damaged is left to the search of corpora, which reports it."""
    with suppress(Damaged):
        return store.is_index(folder) and read_manifest(folder).holds == BUNDLES
    return False


def read_deliveries(folder: Path) -> list[Delivery]:
    """Raises Damaged."""
    manifest = read_manifest(folder)
    try:
        return list(_deliveries(folder, manifest))
    except Damaged:
        # An update that ends meanwhile removes the files that it replaced.
        if read_manifest(folder) == manifest:
            raise
    return read_deliveries(folder)


def add_deliveries(folder: Path, new: list[Delivery]) -> tuple[list[Delivery], int]:
    """All that the index now holds, and how many of them are new or have changed."""
    with store.updating(folder, OPTIONS, BUNDLES) as old:
        before = _deliveries(folder, old) if old.catalog else []
        stored = {each.key: (each, part.file) for each, part in zip(before, old.segments, strict=True)}
        after, parts, changed = merged([*before, *new]), [], 0
        for number, delivery in enumerate(after):
            same, file = stored.get(delivery.key, (None, ""))
            if same != delivery:
                file, changed = store.put(folder, delivery, BUNDLES), changed + 1
            parts.append(Part(file, len(delivery.tasks), (number, number)))
        catalog = store.put(folder, _Catalog([delivery.key for delivery in after]), BUNDLES)
        if (manifest := new_manifest(OPTIONS, catalog, parts, BUNDLES)) != old:
            store.commit(folder, manifest)
    return after, changed


def _deliveries(folder: Path, manifest: Manifest) -> list[Delivery]:
    catalog_file, deliveries = manifest.catalog_file(), []
    for part in manifest.segments:
        with store.opened(folder, part.file, Delivery) as delivery:
            for traits in filter(None, (task.traits for task in delivery.tasks)):
                Traits.from_bytes(traits)
            deliveries.append(delivery)
    with store.opened(folder, catalog_file, _Catalog) as catalog:
        if not deliveries or catalog.deliveries != [delivery.key for delivery in deliveries]:
            raise ValueError("its deliveries are not those of the segments")
    return deliveries
