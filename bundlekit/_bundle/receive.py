"""Reading whatever was given as a bundle."""

from dataclasses import replace
from pathlib import Path

from bundlekit._bundle.received import Received, Request, Source
from bundlekit._bundle.withholding import merge, unlike_signed
from bundlekit._findings.errors import UsageError
from bundlekit._integrity.names import TASKS, WITHHELD_FOLDER
from bundlekit._integrity.parts import PART_LISTING


def receive(source: Source, request: Request) -> Received:
    """Raises IsPack, unless the request is for a pack or for a task in one."""
    received = _receive_one(source, request)
    # If the envelope does not hold, that is the answer: it may be a pack's, and no part can be judged without it.
    if received.whole and (received.envelope is None or received.envelope.signed):
        store, _ = request.needs(received.envelope.signed if received.envelope else None)
        as_part = replace(request, open_envelope=None, store=store, store_plain=True, excluding=False, hash_later=False)
        own = received.entries
        for part in request.parts:
            arrived = _receive_one(part, as_part)
            if not (request.in_pack or request.pack) and _is_of_a_pack(arrived):
                raise UsageError(
                    f"{arrived.name} holds the withheld parts of a pack, and {received.name} is one bundle. "
                    "Give it with the pack: `bundlekit unpack PACK DEST --task ID --with PART`."
                )
            merge(received, arrived)
        if request.parts and received.whole and received.envelope is None:
            # A folder is read as its vendor does, who may have changed a part and not yet signed again.
            is_folder = isinstance(source, Path) and source.is_dir()
            received.findings += unlike_signed(received, own, request.limits, "warning" if is_folder else "error")
    return received


def _is_of_a_pack(part: Received) -> bool:
    holders = {path.rpartition(f"{WITHHELD_FOLDER}/")[0] for path in part.entries if PART_LISTING.search(path)}
    return bool(holders) and all(holder.startswith(f"{TASKS}/") for holder in holders)


def _receive_one(source: Source, request: Request) -> Received:
    if isinstance(source, Path) and source.is_dir():
        from bundlekit._bundle.from_folder import receive_folder, unwrapped

        return receive_folder(source if request.in_pack or request.pack else unwrapped(source), request)
    from bundlekit._bundle.from_archive import receive_archive

    return receive_archive(source, request)
