"""One bundle's datasheet: what was derived, what is only someone's word, and what was not checked."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from bundlekit._report.html.model import Content
from bundlekit._report.report import Check, Report
from bundlekit._report.sections.derived import Derived
from bundlekit._task.manifest import TASK_FORMAT, Manifest
from bundlekit._task.task_manifest import TaskManifest
from bundlekit._util.units import counted

Rows = list[tuple[str, str]]

_DELIVERIES_IN_FULL = 50
_MAY_QUOTE = ("leak.", "patch.")
_UNSIGNED = Check("signature", "skipped", "who made these bytes: `bundlekit verify --trust` checks it")


class Sheet(NamedTuple):
    report: Report
    title: str
    caveats: list[str]
    done: list[Check]
    skipped: list[Check]
    derived: Derived
    claims: dict[str, Rows]

    @property
    def failed(self) -> int:
        return sum(check.status == "fail" for check in self.done)

    @property
    def statements(self) -> int:
        return sum(map(len, self.claims.values()))


def sheet_of(report: Report, fields: dict[str, Any]) -> Sheet:
    manifest = _typed(fields)
    skipped = [check for check in report.checks if check.status == "skipped"]
    claims = _claims(report.attested or {}, manifest)
    return Sheet(
        report,
        (manifest.title if manifest else None) or "",
        [each for each in report.headline.partition(", ")[2].split("; ") if each],
        sorted((check for check in report.checks if check.status != "skipped"), key=lambda c: c.status != "fail"),
        skipped + [_UNSIGNED] * (report.command == "dedup"),
        report.derived or Derived(),
        {title: known for title, rows in claims.items() if (known := [(name, said) for name, said in rows if said])},
    )


def delivery_sheets(content: Content) -> dict[str, Sheet]:
    """Those that did not pass come first."""
    ranked = sorted(content.deliveries.items(), key=lambda item: bool(item[1][0]))
    return {path: sheet_of(*each) for path, each in ranked[:_DELIVERIES_IN_FULL]}


def notice_of(content: Content) -> str:
    """What someone must know before they forward the page. Source is private unless its manifest says otherwise."""
    if content.found and any(file.passages for file in content.found.compared):
        return "This page quotes source text that may be private. Send it only to those who may read that source."
    manifests = [_typed(fields) for _, fields in content.deliveries.values()] or [_typed(content.manifest)]
    visibility = {(manifest.source.visibility or "").lower() if manifest else "" for manifest in manifests}
    may_quote = any(finding.code.startswith(_MAY_QUOTE) for finding in content.report.findings)
    if may_quote and not content.withheld and visibility != {"public"}:
        return "The findings may quote private source. Send this page only to those who may read that source."
    return ""


def _typed(fields: dict[str, Any]) -> Manifest | None:
    for shape in (TaskManifest, Manifest) if fields.get("format") == TASK_FORMAT else (Manifest,):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(fields, shape)
    return None


def _claims(attested: dict[str, str], manifest: Manifest | None) -> dict[str, Rows]:
    """After a failure there is no manifest at hand, only what the report has of the signed statement."""
    said = (dict(_declared(manifest)) if manifest else {}) | attested
    layout = {
        "Provenance": ("producer", "version", "signed_at", "source", "ground_truth", "family", "supersedes"),
        "Rights": ("license", "rights", "third_party"),
        "Quality": ("reward", "review_policy", "contamination"),
    }
    titles = {"license": "Licence", "rights": "Terms", "third_party": "Third-party"}
    return {
        title: [(titles.get(name, name.replace("_", " ").capitalize()), said.get(name) or "") for name in names]
        for title, names in layout.items()
    }


def _declared(manifest: Manifest) -> Iterator[tuple[str, str | None]]:
    source = manifest.source
    yield from (("producer", manifest.producer), ("version", manifest.version), ("license", source.license))
    yield "source", source.summary()
    yield "rights", manifest.rights.summary() if manifest.rights else None
    yield from (("review_policy", manifest.review_policy), ("contamination", manifest.contamination))
    yield "supersedes", manifest.supersedes
    if isinstance(manifest, TaskManifest):
        yield from (("ground_truth", manifest.ground_truth), ("family", manifest.family))
        yield "third_party", ", ".join(manifest.third_party)
        layers = [
            f"{name}, {counted(layer.tests, 'test')} of weight {layer.weight:g}"
            for name, layer in manifest.reward.layers.items()
        ]
        yield "reward", ": ".join(filter(None, (manifest.reward.kind, "; ".join(layers))))
