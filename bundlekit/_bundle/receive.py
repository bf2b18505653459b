"""Reading whatever was given as a bundle."""

from dataclasses import replace
from pathlib import Path

from bundlekit._bundle.received import Received, Request, Source
from bundlekit._bundle.withholding import merge


def receive(source: Source, request: Request) -> Received:
    """Raises IsPack, unless the request is for a pack or for a task in one."""
    received = _receive_one(source, request)
    if received.whole:
        store, _ = request.needs(received.envelope.signed if received.envelope else None)
        as_part = replace(request, open_envelope=None, store=store, store_plain=True, excluding=False, hash_later=False)
        for part in request.parts:
            merge(received, _receive_one(part, as_part))
    return received


def _receive_one(source: Source, request: Request) -> Received:
    if isinstance(source, Path) and source.is_dir():
        from bundlekit._bundle.from_folder import receive_folder, unwrapped

        return receive_folder(source if request.in_pack or request.pack else unwrapped(source), request)
    from bundlekit._bundle.from_archive import receive_archive

    return receive_archive(source, request)
