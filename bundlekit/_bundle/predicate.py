"""What the statement must say about a given manifest and tree."""

from collections.abc import Iterator

import msgspec

from bundlekit._core.codes.envelope import PROVENANCE_MISMATCH
from bundlekit._core.findings import Finding
from bundlekit._core.listing import Listing, totals
from bundlekit._core.names import REPO, STATEMENT
from bundlekit._core.snapshot import folder_hashes
from bundlekit._layout.manifest import Manifest
from bundlekit._provenance.statement import Predicate, SignedRights, SignedSource, Statement

_FROM_THE_FILES = ("files", "bytes", "repo_tree_hash")


def predicate_for(manifest: Manifest, listing: Listing, signed_at: str) -> Predicate:
    source, rights = manifest.source, manifest.rights
    files, size = totals(listing)
    prefix = REPO + "/"
    return Predicate(
        format=manifest.format,
        version=manifest.version,
        producer=manifest.producer,
        source=SignedSource(name=source.name, commit=source.commit, license=source.license),
        review_policy=manifest.review_policy,
        contamination=manifest.contamination,
        rights=SignedRights(uses=rights.uses, exclusive=rights.exclusive) if rights else None,
        signed_at=signed_at,
        files=files,
        bytes=size,
        repo_tree_hash=folder_hashes(entry for path, entry in listing.items() if path.startswith(prefix)).get(REPO),
    )


def statement_mismatches(statement: Statement, manifest: Manifest, listing: Listing) -> Iterator[Finding]:
    if (name := statement.subject[0].name) != manifest.id:
        yield PROVENANCE_MISMATCH.at(
            STATEMENT, f"It names the bundle {name!r}, but the manifest's id is {manifest.id!r}."
        )
    expected = predicate_for(manifest, listing, statement.predicate.signed_at)
    for field in expected.__struct_fields__:
        stated, actual = (
            msgspec.json.encode(getattr(each, field)).decode() for each in (statement.predicate, expected)
        )
        if stated != actual:
            origin = "the files give" if field in _FROM_THE_FILES else "the manifest says"
            yield PROVENANCE_MISMATCH.at(STATEMENT, f"Its `{field}` is {stated[:200]}, but {origin} {actual[:200]}.")
