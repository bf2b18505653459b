"""Reading whatever was given as a bundle."""

from pathlib import Path

from bundlekit._bundle.received import Received, Request


def receive(path: Path, request: Request) -> Received:
    if path.is_dir():
        from bundlekit._bundle.from_folder import receive_folder, unwrapped

        return receive_folder(unwrapped(path), request)
    from bundlekit._bundle.from_archive import receive_archive

    return receive_archive(path, request)
