"""`--html`: writing a command's report as one web page."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bundlekit._bundle.withholding import parts_for_task, parts_named_in
from bundlekit._findings.errors import UsageError
from bundlekit._findings.findings import encodable
from bundlekit._integrity.listing import MANIFEST, SIGNATURE
from bundlekit._policy.keyfiles import signing_time
from bundlekit._report.public_form import public_form
from bundlekit._report.report import BundleInfo, Report
from bundlekit._task.manifest import PACK_FORMAT
from bundlekit._util.arguments import StrPath, as_path, path_text
from bundlekit._util.files import Staging, write_files

if TYPE_CHECKING:
    from bundlekit._html.model import Found

Fields = dict[str, Any]


@dataclass
class Page:
    """A page is made to be forwarded, so it has a report's public form and no secret's value."""

    target: Path | None = None
    _found: "Found | None" = None
    _scanned: tuple[BundleInfo | None, ...] = ()

    def quote(
        self,
        report: Report,
        scanned: Iterable[BundleInfo | None],
        locate: "Callable[[Report, list[str]], Found | None]",
    ) -> None:
        """Keep the matching passages. `locate` finds them, given the public report and the withheld folders."""
        if self.target is not None:
            self._scanned = tuple(scanned)
            withheld = _withheld(self._scanned)
            self._found = locate(public_form(report, withheld), withheld)

    def written(
        self, report: Report, manifest: Fields | None = None, each: Mapping[str, tuple[Report, Fields]] | None = None
    ) -> Report:
        """Write the page, whatever the verdict. `each` has the report and manifest of several deliveries, by path."""
        if self.target is None:
            return report
        from bundlekit._html.model import Content
        from bundlekit._html.render import render
        from bundlekit._util.secrets import redacted

        each = each or {}
        withheld = _withheld([report.bundle, *self._scanned, *(own.bundle for own, _ in each.values())])
        withheld = sorted({*withheld, *_withheld_by_pack(manifest or {}, report)})
        content = Content(
            report=public_form(report, withheld),
            checked_at=signing_time(),
            redact=redacted,
            manifest=manifest or {},
            withheld=withheld,
            deliveries={path: (public_form(own, withheld), fields) for path, (own, fields) in each.items()},
            found=self._found,
            scanned=tuple(info.name for info in self._scanned if info),
        )
        write_files({self.target: render(content).encode()})
        report.written = [*(report.written or ()), encodable(str(self.target))]
        return report


def _withheld(bundles: Iterable[BundleInfo | None]) -> list[str]:
    return sorted({folder for bundle in bundles if bundle for folder in bundle.withheld})


def _withheld_by_pack(manifest: Fields, report: Report) -> set[str]:
    """A task declares these itself only once it is signed."""
    folders = parts_named_in(manifest) if manifest.get("format") == PACK_FORMAT else []
    return {folder for task in report.tasks or () for folder in parts_for_task(folders, task.name)}


def page_at(target: StrPath | None, inputs: Iterable[object]) -> Page:
    """A bad target is refused here, before the long work. Of `inputs`, only paths count."""
    if target is None:
        return Page()
    name = path_text(target)
    if name in ("", "-") or name.endswith(("/", os.sep)):
        raise UsageError(f"{name!r} is not the name of a file. Give --html one, such as report.html.")
    path = as_path(name)
    _require_outside(path, [each for each in inputs if isinstance(each, str | os.PathLike)])
    with Staging() as trial:
        trial.create(path)
    # `--html a.tar.zst b.tar.zst`, with the page's name forgotten, must not cost a delivery.
    if path.exists() and not (path.is_file() and _may_replace(path)):
        raise UsageError(f"{path}: this exists and is not a web page. Give --html another name, such as report.html.")
    signing_time()
    return Page(path)


def _require_outside(target: Path, inputs: list[StrPath]) -> None:
    """If `target` is a link, neither it nor the file that it leads to may be inside an input."""
    for place in (Path(os.path.realpath(target)), Path(os.path.realpath(target.parent), target.name)):
        signed = [each for each in place.parents if (each / SIGNATURE).exists() and (each / MANIFEST).exists()]
        for given in (*inputs, *signed):
            if place.is_relative_to(os.path.realpath(given)):
                raise UsageError(f"{target}: the page would change {given}. Write it somewhere else.")


def _may_replace(path: Path) -> bool:
    if path.suffix.lower() in (".html", ".htm"):
        return True
    with path.open("rb") as file:
        return file.read(15).lower() in (b"", b"<!doctype html>")
