"""What the statement must say about a given manifest and tree."""

from collections.abc import Iterator

import msgspec

from bundlekit._findings.delivery_codes import PROVENANCE_MALFORMED, PROVENANCE_MISMATCH
from bundlekit._findings.findings import Finding
from bundlekit._integrity.listing import Listing, totals
from bundlekit._integrity.names import LISTING, REPO, STATEMENT, TASKS
from bundlekit._integrity.snapshot import folder_hashes
from bundlekit._integrity.statement import Predicate, SignedRights, SignedSource, Statement
from bundlekit._task.manifest import PACK_FORMAT, Manifest

_FROM_THE_FILES = ("files", "bytes", "repo_tree_hash", "volumes")


def predicate_for(manifest: Manifest, listing: Listing, signed_at: str, volumes: list[list[str]] | None) -> Predicate:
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
        volumes=volumes if _is_cut_of(volumes, listing) else None,
        bytes=size,
        repo_tree_hash=folder_hashes(entry for path, entry in listing.items() if path.startswith(prefix)).get(REPO),
    )


def misplaced_tasks(statement: Statement, listing: Listing) -> Iterator[Finding]:
    is_pack = statement.predicate.format == PACK_FORMAT
    for path, entry in listing.items():
        if not (is_pack or entry.kind == "b"):
            continue
        # In a pack, every folder in tasks/ is a task; elsewhere none is.
        in_place = is_pack and path.startswith(f"{TASKS}/")
        if (entry.kind == "b") != (in_place and path.count("/") == 1 and entry.kind in "bd") or (
            in_place and path.count("/") > 1
        ):
            yield PROVENANCE_MALFORMED.at(
                path, f"Entries of kind b are the folders in a pack's {TASKS}/, and no others."
            )


def statement_mismatches(statement: Statement, manifest: Manifest, listing: Listing) -> Iterator[Finding]:
    if (name := statement.subject[0].name) != manifest.id:
        yield PROVENANCE_MISMATCH.at(
            STATEMENT, f"It names the bundle {name!r}, but the manifest's id is {manifest.id!r}."
        )
    is_pack = manifest.format == PACK_FORMAT
    withheld = [path for path, entry in listing.items() if entry.kind == "w"]
    if withheld != (declared := [] if is_pack else manifest.withheld_folders()):
        yield PROVENANCE_MISMATCH.at(LISTING, f"It withholds {withheld}, but the manifest says {declared}."[:400])
    expected = predicate_for(manifest, listing, statement.predicate.signed_at, statement.predicate.volumes)
    for field in expected.__struct_fields__:
        stated, actual = (
            msgspec.json.encode(getattr(each, field)).decode() for each in (statement.predicate, expected)
        )
        if stated != actual:
            origin = "the files give" if field in _FROM_THE_FILES else "the manifest says"
            yield PROVENANCE_MISMATCH.at(STATEMENT, f"Its `{field}` is {stated[:200]}, but {origin} {actual[:200]}.")


def _is_cut_of(volumes: list[list[str]] | None, listing: Listing) -> bool:
    """Whether each task of the pack is in exactly one of the volumes, and none of those is empty."""
    if not (volumes and all(volumes)):
        return False
    tasks = [path for path, entry in listing.items() if entry.kind == "b"]
    return sorted(f"{TASKS}/{name}" for volume in volumes for name in volume) == tasks
