"""Do the deliveries that were given together follow one another, as their `previous` ids say?"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from bundlekit._findings.delivery_codes import PACK_CHAIN_BROKEN, PACK_CHAIN_UNCHECKED
from bundlekit._findings.findings import Finding, has_error
from bundlekit._integrity.listing import MANIFEST
from bundlekit._report.report import Assessment, BundleInfo, Check, judged, verdict_of
from bundlekit._task.manifest import PACK_FORMAT, TASK_FORMAT
from bundlekit._util.units import counted
from bundlekit._verify.verified import Verified

if TYPE_CHECKING:
    from bundlekit._policy.policy import Policy

_NOT_COMPARED = Check(
    "redelivery", "skipped", "whether a task is in two of these deliveries: `bundlekit dedup NEW --against EARLIER`"
)


@dataclass(frozen=True)
class _Link:
    """A delivery. One whose manifest did not hold up has no `producer`."""

    path: str
    id: str
    is_pack: bool
    producer: str | None
    previous: str | None
    supersedes: str | None

    @property
    def manifest(self) -> str:
        return f"{self.path}/{MANIFEST}"


@dataclass
class KeptManifest:
    """Given as the `use` of a pack's check, it keeps the pack's own manifest, if that verifies."""

    fields: dict[str, Any] = field(default_factory=dict)

    def __call__(self, task: str | None, result: Verified) -> None:
        if task is None and result.contents:
            self.fields = result.contents.fields


def add_chain(
    assessment: Assessment, each: dict[str, Assessment], manifests: dict[str, dict[str, Any]], policy: "Policy | None"
) -> None:
    """Judge the chain of the deliveries in `each`, and add the result to the `assessment` of them all."""
    deliveries = [(path, own.bundle, manifests[path]) for path, own in each.items() if own.bundle]
    if len({info.id for _, info, _ in deliveries if info.id and info.format in (PACK_FORMAT, TASK_FORMAT)}) > 1:
        assessment.add([], _NOT_COMPARED)
    packs = sum(info.format == PACK_FORMAT for _, info, _ in deliveries)
    if packs < 2 and not any(_bundle_id(fields, "previous") for _, _, fields in deliveries):
        return
    check, findings = chain_findings(deliveries)
    if policy:
        check, findings = policy.rechecked(check, findings), policy.regraded(findings)
    # Of a delivery that was given alone, the skipped check says all that there is to say.
    findings = findings if len(each) > 1 or has_error(findings) else []
    assessment.add(findings, check)
    if verdict_of(findings, strict=assessment.strict) == "fail":
        assessment.summary = "the chain of deliveries is broken"


def chain_findings(deliveries: list[tuple[str, BundleInfo, dict[str, Any]]]) -> tuple[Check, list[Finding]]:
    """Each delivery is its path, its identity and its manifest's fields, which are empty if it did not verify."""
    links = {info.id: _link(path, info, fields) for path, info, fields in sorted(deliveries, key=_path) if info.id}
    claims = [link for link in links.values() if link.previous]
    if not claims:
        return Check("chain", "skipped", "no delivery names a `previous` one"), []
    places = _places(links)
    current = [link for link in links.values() if places[link.id] == link.id]
    findings = [*_foreign_links(claims, links), *_forks(current, places), *_cycles(links), *_starts(current, places)]
    held = sum(link.previous in places for link in claims)
    detail = f"{held:,} of {counted(len(claims), '`previous` id')} led to a delivery that was given"
    if held < len(claims) and not has_error(findings):
        return Check("chain", "skipped", f"the link to a delivery that was not given; {detail}"), findings
    return judged("chain", findings, detail), findings


def _path(delivery: tuple[str, BundleInfo, dict[str, Any]]) -> str:
    return delivery[0]


def _link(path: str, info: BundleInfo, fields: dict[str, Any]) -> _Link:
    producer = " ".join(fields["producer"].casefold().split()) if "producer" in fields else None
    previous, supersedes = _bundle_id(fields, "previous"), _bundle_id(fields, "supersedes")
    return _Link(path, info.id or "", info.format == PACK_FORMAT, producer, previous, supersedes)


def _bundle_id(fields: dict[str, Any], name: str) -> str | None:
    value = fields.get(name)
    return value if isinstance(value, str) and re.fullmatch(r"sha256:[0-9a-f]{64}", value) else None


def _places(links: dict[str, _Link]) -> dict[str, str]:
    """For each id, the delivery that holds its place in the chain: itself, or the last that superseded it."""
    successors = {}
    for link in links.values():
        old = links.get(link.supersedes or "")
        if link.supersedes and link.supersedes != link.previous and (not old or old.producer == link.producer):
            successors[link.supersedes] = link.id
    places = {}
    for start in (*links, *successors):
        place, seen = start, set()
        while place in successors and place not in seen:
            seen.add(place)
            place = successors[place]
        places[start] = place
    return places


def _foreign_links(claims: list[_Link], links: dict[str, _Link]) -> Iterator[Finding]:
    for link in claims:
        if (before := links.get(link.previous or "")) and before.producer not in (None, link.producer):
            message = f"Its `previous` is {before.path}, which another producer made."
            yield PACK_CHAIN_BROKEN.at(link.manifest, message, "Ask the vendor which of their deliveries it follows.")


def _forks(links: list[_Link], places: dict[str, str]) -> Iterator[Finding]:
    first: dict[str, _Link] = {}
    for link in links:
        if link.previous and (other := first.setdefault(places.get(link.previous, link.previous), link)) is not link:
            message = f"The chain forks: this and {other.path} both follow {link.previous}."
            hint = "Ask the vendor which one counts. A corrected delivery names the one it replaces in `supersedes`."
            yield PACK_CHAIN_BROKEN.at(link.manifest, message, hint)


def _cycles(links: dict[str, _Link]) -> Iterator[Finding]:
    reached_from: dict[str, str] = {}
    for start in links:
        at, moved = start, False
        while at in links and at not in reached_from:
            reached_from[at], at, moved = start, links[at].previous or "", True
        if moved and reached_from.get(at) == start:
            message = "The chain is a cycle: its `previous` ids lead back to it."
            yield PACK_CHAIN_BROKEN.at(links[at].manifest, message, "Ask the vendor which delivery came first.")


def _starts(links: list[_Link], places: dict[str, str]) -> Iterator[Finding]:
    """Each producer's deliveries have one start. Any other is a gap, or a second chain."""
    followed = {places.get(link.previous) for link in links if link.previous}
    starts = defaultdict(list)
    for link in links:
        if link.producer and link.previous not in places and (link.is_pack or link.previous or link.id in followed):
            starts[link.producer].append(link)
    chaining = {link.producer for link in links if link.previous}
    for producer in filter(chaining.__contains__, starts):
        first, *others = sorted(starts[producer], key=lambda link: (bool(link.previous), link.id not in followed))
        if first.previous and not others:
            yield PACK_CHAIN_UNCHECKED.at(first.manifest, f"It follows {first.previous}, which was not given.")
        for link in others:
            yield _break(link, first, link.id in followed)


def _break(link: _Link, first: _Link, is_followed: bool) -> Finding:
    if link.previous:
        message = f"There is a gap: it follows {link.previous}, which was not given, and nothing joins it to "
        return PACK_CHAIN_BROKEN.at(link.manifest, f"{message}{first.path}.")
    message = f"There are two starts: neither this nor {first.path} names a `previous` delivery."
    hint = "If they belong to separate subscriptions, verify each by itself. If not, ask the vendor."
    return PACK_CHAIN_BROKEN.at(link.manifest, message, hint, severity="error" if is_followed else "warning")
