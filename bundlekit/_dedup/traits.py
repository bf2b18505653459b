"""The little that must be remembered of each task in order to compare it with the others in its pack."""

import msgspec

from bundlekit._bundle.load import Loaded


class Traits(msgspec.Struct, frozen=True, gc=False):
    family: str | None
    source: str | None


def traits_of(loaded: Loaded) -> Traits:
    family = loaded.fields.get("family")
    return Traits(family if isinstance(family, str) else None, loaded.manifest.source.name if loaded.manifest else None)
