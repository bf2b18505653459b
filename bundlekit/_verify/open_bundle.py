"""`open_bundle`: verify a bundle, and read its files from a private copy."""

import hashlib
import hmac
import io
import os
import posixpath
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

import msgspec

from bundlekit._bundle.opening import Pack
from bundlekit._bundle.request import Request
from bundlekit._findings.codes import CODES
from bundlekit._findings.errors import BundlekitError, Refusal, UsageError, VerificationError, explaining_os_errors
from bundlekit._findings.findings import printable
from bundlekit._integrity.listing import FILE_KINDS, MANIFEST, STATEMENT, TASKS, Entry, is_envelope, link_targets
from bundlekit._integrity.parts import part_holding, parts_touching
from bundlekit._integrity.snapshot import Escape, LinkResolver, Snapshot, Store
from bundlekit._policy.keyfiles import TrustFiles
from bundlekit._report.report import Assessment, Report
from bundlekit._task.manifest import TASK_FORMAT, manifest_fields, parse_task_manifest
from bundlekit._task.task import TRAJECTORIES, Task
from bundlekit._util.arguments import Paths, StrPath, chosen_tasks, existing, existing_parts, one_or_many, path_text
from bundlekit._util.limits import Limits
from bundlekit._util.progress import COUNTING_TASKS, Progress
from bundlekit._util.units import first_few
from bundlekit._util.workers import job_count
from bundlekit._verify.verified import Terms, Verified, read_terms, verify_or_find_pack

if TYPE_CHECKING:
    import pyarrow

_MAC_SIZE, _LENGTH_SIZE = 32, 8
ROOT = ""
"""The name of the bundle's own copy. A pack's tasks are kept under their own."""
_COMMAND = "open_bundle"
_REMEDIES = {
    "signature.unchecked": "Give the signer's public key in `trust`.",
    "tree.withheld": "Give the withheld archive in `with_parts`, or a `policy` whose accept.withheld names the part.",
    "pack.volume-missing": "Give every volume, or name one `task`.",
}


class _Index(msgspec.Struct, array_like=True):
    entries: list[Entry]
    absent: list[str]
    spans: dict[str, tuple[int, int]]


@dataclass(frozen=True)
class _PrivateCopies:
    """Verified bundles, kept in a private folder from which any thread or process can read them back.

    A pack's tasks are verified in workers, and 96,000 of them do not fit in memory, so each becomes one file: a MAC,
    the size of the index, the index, then the contents. The MAC's key is never written down and the index has each
    content's digest, so what is read back is what was verified, whatever has happened to the folder since.
    """

    folder: Path
    key: bytes = field(default_factory=lambda: os.urandom(32), repr=False)

    def put(self, name: str, snapshot: Snapshot) -> None:
        distinct = {entry.sha256: entry for entry in snapshot.entries.values() if entry.kind in FILE_KINDS}
        spans, end = {}, 0
        for digest, entry in distinct.items():
            spans[digest] = end, entry.size
            end += entry.size
        index = msgspec.msgpack.encode(_Index(list(snapshot.entries.values()), list(snapshot.absent), spans))
        # Two workers may be given the same task, if a volume is given twice.
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            file.write(self._mac(name, index) + len(index).to_bytes(_LENGTH_SIZE) + index)
            for entry in distinct.values():
                with snapshot.open(entry.path) as content:
                    shutil.copyfileobj(content, file)
        os.replace(file.name, self._path(name))

    def get(self, name: str) -> Snapshot:
        path = self._path(name)
        with _opened(path) as file:
            mac, size = file.read(_MAC_SIZE), int.from_bytes(file.read(_LENGTH_SIZE))
            encoded = file.read(min(size, os.fstat(file.fileno()).st_size))
        if not hmac.compare_digest(mac, self._mac(name, encoded)):
            raise _copy_damaged(path)
        index = msgspec.msgpack.decode(encoded, type=_Index)
        store = _CopyStore(path, _MAC_SIZE + _LENGTH_SIZE + size, index.spans)
        return Snapshot({entry.path: entry for entry in index.entries}, store, index.absent)

    def _path(self, name: str) -> Path:
        return self.folder / hashlib.sha256(name.encode()).hexdigest()

    def _mac(self, name: str, index: bytes) -> bytes:
        return hmac.digest(self.key, name.encode() + b"\0" + index, "sha256")


class _CopyStore(Store):
    """Each read opens the file anew, since forked readers would share one position in it."""

    def __init__(self, path: Path, start: int, spans: dict[str, tuple[int, int]]) -> None:
        super().__init__()
        self._path, self._start, self._spans = path, start, spans

    def read(self, digest: str) -> bytes:
        offset, size = self._spans[digest]
        with _opened(self._path) as file:
            file.seek(self._start + offset)
            content = file.read(size)
        if hashlib.sha256(content).hexdigest() != digest:
            raise _copy_damaged(self._path)
        return content

    def open(self, digest: str) -> IO[bytes]:
        return io.BytesIO(self.read(digest))


def _opened(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise _copy_damaged(path) from None


def _copy_damaged(path: Path) -> BundlekitError:
    return BundlekitError(
        f"{path.parent}: the private copy of the bundle was changed or removed, perhaps by closing the bundle in the "
        "process that opened it. Open the bundle again."
    )


class Bundle:
    """A bundle that has verified. Get one from `open_bundle`.

    It reads from a private copy of the bytes that were checked, so no later change to the folder or archive gets
    through. Threads may share it, and it may be passed to worker processes on the same host while it is open.
    """

    def __init__(
        self, report: Report, copies: _PrivateCopies, tasks: list[str], limits: Limits, discard: Callable[[], object]
    ) -> None:
        self._report, self._copies, self._tasks, self._limits = report, copies, dict.fromkeys(tasks), limits
        self._discard: Callable[[], object] | None = discard
        self._recent: dict[str, Snapshot] = {}
        self._closed = False
        self._manifest: dict[str, Any] = manifest_fields(self.read(MANIFEST), limits)

    @property
    def report(self) -> Report:
        """The report of its verification: a pass, with its signers, warnings and derived figures."""
        return self._report

    @property
    def manifest(self) -> dict[str, Any]:
        """The signed `manifest.json`, with every field as it was written."""
        return self._manifest

    @property
    def tasks(self) -> list[str]:
        """The ids of a pack's tasks, whose files are under `tasks/<id>/`. It is empty for any other bundle."""
        return list(self._tasks)

    @explaining_os_errors()
    def files(self, folder: StrPath = "") -> list[str]:
        """The sorted paths that `read` takes: of the whole bundle, or of all that is below `folder`.

        Links, the envelope and withheld parts that were not given are left out.
        """
        wanted = _normal(folder)
        name, inner = self._located(wanted)
        found = list(self._files_of(name, inner))
        if self._tasks and wanted in ("", TASKS):
            found += (path for task in self._tasks for path in self._files_of(task, ""))
        elif not (found or _is_folder(self._snapshot(name), inner)):
            raise self._refusal(name, inner, "folder")
        return sorted(found)

    @explaining_os_errors()
    def read(self, path: StrPath) -> bytes:
        """The signed bytes of the file at `path`, which is relative to the bundle's root.

        A path that is missing, withheld, a folder or a link raises a `UsageError` that says which.
        """
        name, inner = self._located(_normal(path))
        snapshot = self._snapshot(name)
        if not snapshot.is_file(inner):
            raise self._refusal(name, inner, "file")
        return snapshot.read(inner)

    @explaining_os_errors()
    def traces(self, *, min_reward: float | None = None, progress: Progress | None = None) -> "pyarrow.Table":
        """A row for every turn of the gold run and of each trial; for a pack, those of all its tasks.

        The columns are those that `export` writes. `min_reward` keeps the trials that scored at least that, and none
        that has no reward. If trajectories are withheld and were not given, it raises a `UsageError`.

        Each row holds the conversation so far, so the table grows with the square of the turns. `export` streams them.

        A trial that was shown the solution gives no row, and one whose reward Harbor does not count has a null reward.

        Gold or a run that has no traces file gives no row, and `report` has a `layout.missing` warning for that. If no
        row is then left at all, it raises a `UsageError` that names the folder.
        """
        import pyarrow

        from bundlekit._task.trace_table import SCHEMA

        if min_reward is not None and not (isinstance(min_reward, int | float) and min_reward == min_reward):
            raise UsageError(f"min_reward must be a number, such as 0.9, not {min_reward!r}.")
        names, batches, untraced = self.tasks or [ROOT], [], list[str]()
        for done, name in enumerate(names, 1):
            found, lacking = self._traces_of(name, min_reward)
            batches += found
            untraced += (_prefix(name) + folder for folder in lacking)
            if progress:
                progress(COUNTING_TASKS, done, len(names))
        if untraced and not batches:
            raise UsageError(
                f"{first_few(untraced, 1)}: there is no traces file, and no other row is left. "
                "Ask the vendor for the traces, which `bundlekit import` writes."
            )
        return pyarrow.Table.from_batches(batches, SCHEMA)

    def close(self) -> None:
        """Remove the private copy. Leaving a `with` block does this. What was already returned stays good."""
        self._closed, self._recent = True, {}
        if self._discard:
            self._discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<bundlekit.Bundle {self._manifest['id']!r}, {'closed' if self._closed else 'open'}>"

    def __getstate__(self) -> dict[str, Any]:
        """Only the process that opened the bundle removes its copy."""
        return vars(self) | {"_discard": None, "_recent": {}}

    def _located(self, path: str) -> tuple[str, str]:
        """The name of the copy that would hold `path`, and the path within that."""
        top, _, below = path.partition("/")
        task, _, inner = below.partition("/")
        return (task, inner) if top == TASKS and task in self._tasks else (ROOT, path)

    def _snapshot(self, name: str) -> Snapshot:
        if self._closed:
            raise UsageError("This bundle is closed. Read it inside the `with` block, or open it again.")
        # No lock, which a fork could inherit while it is held: at worst two threads load the same index.
        recent = self._recent
        if name not in recent:
            kept = {ROOT: recent[ROOT]} if ROOT in recent else {}
            self._recent = recent = kept | {name: self._copies.get(name)}
        return recent[name]

    def _files_of(self, name: str, folder: str) -> Iterator[str]:
        return (_prefix(name) + entry.path for entry in self._snapshot(name).files(folder))

    def _traces_of(self, name: str, min_reward: float | None) -> "tuple[list[pyarrow.RecordBatch], list[str]]":
        """The rows, and the folders that have no traces file."""
        from bundlekit._task.trace_table import trace_table, untraced_folders

        snapshot = self._snapshot(name)
        if absent := parts_touching(TRAJECTORIES, snapshot.absent):
            raise self._refusal(name, absent[0], "folder")
        try:
            fields = manifest_fields(snapshot.read(MANIFEST), self._limits)
            if fields["format"] != TASK_FORMAT:
                return [], []
            manifest = parse_task_manifest(fields)
            table = trace_table(snapshot, manifest, min_reward=min_reward, limits=self._limits)
        except Refusal as refusal:  # A policy waived the finding.
            raise BundlekitError(f"{_prefix(name)}{refusal.finding.path}: {refusal.finding.message}") from None
        return list(table.to_batches()), untraced_folders(Task(snapshot, manifest, self._limits))

    def _refusal(self, name: str, path: str, wanted: str) -> UsageError:
        snapshot, prefix = self._snapshot(name), _prefix(name)
        if part := part_holding(path, snapshot.absent):
            reason = f"{prefix}{part} is withheld. Give its archive in `with_parts`."
        elif target := _followed(snapshot, path):
            reason = f"this is reached through a link, and links are not followed. It leads to {prefix}{target}."
        elif snapshot.is_file(path):
            reason = "this is a file, not a folder. Use `read`."
        elif _is_folder(snapshot, path) or (path == TASKS and self._tasks):
            reason = "this is a folder, not a file. `files` lists what is in it."
        elif is_envelope(path):
            reason = "this belongs to the envelope, not to the signed files. `report` has the id and the signers."
        elif self._tasks and not name:
            reason = f"the pack has no such {wanted}. A task's files are under {TASKS}/<id>/, and `tasks` has the ids."
        else:
            reason = f"the bundle has no such {wanted}. Paths start at its root, and `files` lists them."
        return UsageError(f"{prefix + path!r}: {reason}")


def _normal(path: StrPath) -> str:
    normal = posixpath.normpath(path_text(path).replace(os.sep, "/"))
    return "" if normal == "." else normal


def _prefix(name: str) -> str:
    return f"{TASKS}/{name}/" if name else ""


def _is_folder(snapshot: Snapshot, path: str) -> bool:
    return snapshot.entries[path].kind == "d" if path in snapshot.entries else snapshot.exists(path)


def _followed(snapshot: Snapshot, path: str) -> str | None:
    """Where `path` leads, if there is a link on the way."""
    targets = link_targets(snapshot.entries)
    if not part_holding(path, targets):
        return None
    try:
        resolved = LinkResolver(targets).resolve(path)
    except Escape:
        resolved = None
    return "nothing" if resolved is None else resolved or "."


@dataclass(frozen=True)
class _Copier:
    """Copies what has verified. If `only` one task of a pack was asked for, that is the root."""

    copies: _PrivateCopies
    only: str | None

    def __call__(self, name: str | None, result: Verified) -> None:
        if result.snapshot and result.assessment.signers and self.only in (None, name):
            self.copies.put(name if name and not self.only else ROOT, result.snapshot)


@explaining_os_errors()
def open_bundle(
    path: StrPath | Iterable[StrPath],
    *,
    trust: TrustFiles = None,
    timestamp_root: TrustFiles = None,
    policy: StrPath | None = None,
    with_parts: Paths = None,
    attestation: Paths = None,
    task: str | None = None,
    strict: bool = False,
    jobs: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Bundle:
    """Verify a bundle as `verify` does, and return it for reading. Use it in a `with` block.

    Until it is closed, the bundle takes its unpacked size in the temporary folder.

    Args:
        path: A folder, an archive, or all the volumes of a pack.
        trust: Public keys or allowed_signers files. With neither these nor a policy, the best verdict is `incomplete`.
        timestamp_root: PEM files of the timestamp authorities to trust.
        policy: The buyer's policy file, whose signers stand in for `trust`.
        with_parts: Withheld parts. Each must be given, unless the `policy` accepts its absence.
        attestation: Attestation files. Each must be by a trusted key, and about these bytes.
        task: The one task of a pack to open, as a bundle of its own, even if another fails.
        strict: Whether warnings fail.
        jobs: The number of workers. The default is one for each core.
        limits: Bounds on what is read. The default is `Limits()`.
        progress: Called with the stage, the amount done and the total.

    Returns:
        The open bundle, whose `report` is a pass.

    Raises:
        VerificationError: The verdict is `fail` or `incomplete`.
        UsageError: There is no such task, the paths are not of one pack, or an input cannot be used.
        BundlekitError: A file cannot be read or written.
    """
    paths = [existing(each) for each in one_or_many(path)]
    if not paths:
        raise UsageError("There is nothing to open. Give a bundle.")
    request = Request(
        limits=limits or Limits(), jobs=job_count(jobs), progress=progress, parts=existing_parts(with_parts)
    )
    terms = read_terms(trust, timestamp_root, policy, attestation, request.limits)
    copies = _PrivateCopies(Path(tempfile.mkdtemp(prefix="bundlekit-")).absolute())
    discard = weakref.finalize(copies, _remove, copies.folder, os.getpid())
    with ExitStack() as on_failure:
        on_failure.callback(discard)
        report = _verify(paths, terms, request, strict, _Copier(copies, task)).conclude()
        report.policy = terms.policy.info if terms.policy else None
        if not report:
            raise VerificationError(_why_not(paths[0], report), report)
        tasks = [] if task else [each.name for each in report.tasks or ()]
        bundle = Bundle(report, copies, tasks, request.limits, discard)
        on_failure.pop_all()
    return bundle


def _verify(paths: list[Path], terms: Terms, request: Request, strict: bool, copier: _Copier) -> Assessment:
    volumes: list[Pack] = []
    for path in paths:
        with verify_or_find_pack(_COMMAND, path, terms, request, strict=strict) as result:
            if isinstance(result, Pack):
                if volumes and result.documents[STATEMENT] != volumes[0].documents[STATEMENT]:
                    raise _several(path)
                volumes.append(result.like(volumes[0] if volumes else result))
            else:
                if result.contents and len(paths) > 1:
                    raise _several(path)
                if result.contents and copier.only not in (None, result.contents.manifest.id):
                    raise UsageError(f"{path} is not a pack, so it has no task {copier.only!r}. Leave out `task`.")
                if result.assessment:
                    copier(copier.only, result)
                return result.assessment
    from bundlekit._verify.packs import PackCheck, open_pack, verify_pack

    with open_pack(volumes, request) as pack:
        return verify_pack(pack, PackCheck(_COMMAND, terms, request, None, strict, copier), chosen_tasks(copier.only))


def _several(path: Path) -> UsageError:
    return UsageError(f"{path} is no volume of the same pack as the others. Open each bundle by itself.")


def _why_not(path: Path, report: Report) -> str:
    """The headline, and the first finding that stands in the way."""
    gaps = (each for each in report.findings if CODES[each.code].incomplete == (report.verdict == "incomplete"))
    text = f"{path} does not verify: {report.headline}."
    if finding := next(gaps, None):
        place = f" at {finding.path}" if finding.path else ""
        text += f" {finding.code}{place}: {finding.message} {_REMEDIES.get(finding.code, finding.hint)}"
    return printable(text)


def _remove(folder: Path, opener: int) -> None:
    if os.getpid() == opener:  # A forked worker leaves it to its parent, who may still be reading.
        shutil.rmtree(folder, ignore_errors=True)
