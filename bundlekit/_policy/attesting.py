"""`--attest`: writing a signed copy of a command's report."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from bundlekit._findings.errors import Refusal, UsageError
from bundlekit._findings.findings import encodable
from bundlekit._integrity.keys import PrivateKey
from bundlekit._policy.keyfiles import Passphrase, read_private_key, signing_time
from bundlekit._report.public_form import public_form
from bundlekit._report.report import BundleInfo, Check, Report
from bundlekit._report.sections.pack import TaskVerdict
from bundlekit._util.arguments import StrPath, as_path
from bundlekit._util.atomic import Staging, write_files
from bundlekit._util.limits import Limits

_TASKS_IN_FULL = 20_000


@dataclass(frozen=True)
class Attester:
    target: Path | None = None
    key: PrivateKey | None = None

    def __bool__(self) -> bool:
        return self.target is not None

    def signed(self, report: Report, bundles: list[BundleInfo | None]) -> Report:
        """Write the attestation, whatever the verdict. Only a bundle with no id cannot have one."""
        if self.target is None or self.key is None:
            return report
        from bundlekit._policy.attestation import attest

        if not bundles or not all(bundle and bundle.id for bundle in bundles):
            report.checks.append(Check("attest", "skipped", "nothing was written: the bundle has no id to attest to"))
            return report
        public = public_form(report, (folder for each in filter(None, bundles) for folder in each.withheld or ()))
        write_files({self.target: attest(_shortened(public), list(filter(None, bundles)), self.key, signing_time())})
        report.written = [*(report.written or ()), encodable(str(self.target))]
        return report


def _shortened(report: Report) -> Report:
    """In full, a large pack's tasks would take the attestation past the limit on what is read back."""
    if len(report.tasks or ()) <= _TASKS_IN_FULL:
        return report
    tasks = [TaskVerdict(each.name, each.verdict, errors=each.errors) for each in report.tasks or ()]
    return replace(report, tasks=tasks)


def attester(
    command: str, target: StrPath | None, key: StrPath | None, passphrase: Passphrase, inputs: Iterable[StrPath]
) -> Attester:
    """Everything that can go wrong with the request goes wrong here, before the long work."""
    if target is None:
        return Attester()
    if key is None:
        raise UsageError("--attest needs the key to sign with. Give --key.")
    path = as_path(target)
    for given in (key, *inputs):
        if path.resolve().is_relative_to(as_path(given).resolve()):
            raise UsageError(f"{target}: the attestation would change {given}. Write it somewhere else.")
    with Staging() as trial:
        trial.create(path)
    signing_time()
    private = read_private_key(key, passphrase)
    if path.is_file() and path.stat().st_size:
        _require_replaceable(path, private, command)
    return Attester(path, private)


def _require_replaceable(path: Path, key: PrivateKey, command: str) -> None:
    """Neither a forgotten name, as in `--attest a.tar.zst b.tar.zst`, nor a slip for --attestation may cost a file."""
    from bundlekit._integrity.dsse import parse_dsse
    from bundlekit._policy.attestation import FAMILY, PREDICATE_TYPES

    limits, earlier = Limits(), None
    with suppress(ValueError, Refusal), path.open("rb") as file:
        earlier = parse_dsse(file.read(limits.max_document_size), limits, str(path))
    if not (earlier and FAMILY.encode() in earlier.payload):
        if path.suffix.lower() != ".att":
            raise UsageError(f"{path}: this exists and is no attestation. Give --attest another name, such as new.att.")
    elif not earlier.is_signed_by(key.public) and PREDICATE_TYPES[command].encode() not in earlier.payload:
        remedy = "To check it, give it with --attestation. To write your own, give --attest another name."
        raise UsageError(f"{path}: this is another key's attestation, which --attest would replace. {remedy}")
