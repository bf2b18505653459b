"""The public `dedup`: check the arguments, sketch what was given, and report on the scan."""

import os
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import get_args

from bundlekit._bundle.request import Request
from bundlekit._corpus.addresses import is_address, shown
from bundlekit._corpus.formats import is_index
from bundlekit._corpus.model import Document
from bundlekit._dedup.deliveries import corpus_place, history_of, sort_inputs
from bundlekit._dedup.fingerprint import is_fingerprint_file
from bundlekit._dedup.reporting import Reporter
from bundlekit._dedup.runner import execution_of
from bundlekit._dedup.search import ScanRequest
from bundlekit._dedup.subjects import Wanted, gather
from bundlekit._findings.errors import UsageError, explaining_os_errors
from bundlekit._html.page import page_at
from bundlekit._policy.attestation import attester
from bundlekit._report.report import Check, Report
from bundlekit._report.sections import Depth
from bundlekit._signers.signer import Passphrase
from bundlekit._util.arguments import Paths, StrPath, existing, existing_parts, one_or_many
from bundlekit._util.limits import Limits
from bundlekit._util.progress import Progress


@explaining_os_errors()
def dedup(
    path: StrPath | Iterable[StrPath],
    *,
    against: StrPath | Iterable[StrPath | Document],
    with_parts: Paths = None,
    policy: StrPath | None = None,
    depth: Depth = "full",
    renamed: bool | None = None,
    text_field: str | None = None,
    id_field: str | None = None,
    repo_field: str | None = None,
    path_field: str | None = None,
    html: StrPath | None = None,
    attest: StrPath | None = None,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    timestamp: str | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    work_dir: StrPath | None = None,
    shard: str | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Look for bundles, packs, folders or fingerprint files in a training corpus: exact copies, near copies and parts.

    Args:
        path: What to look for. A pack gets a verdict for each task.
        against: Corpora and indexes, or any iterable of `Document`, which is read once. A task or pack here, or an
            index of them, is an earlier delivery: a task that repeats one of it fails.
        with_parts: Withheld parts to include.
        policy: The buyer's policy file.
        depth: "exact", "minhash" or "full". An index that allows less makes the result incomplete.
        renamed: Whether to find code with its identifiers changed. By default, yes at depth "full".
        text_field: The only field of a table to read. By default, every string field.
        id_field: The field that names a row, where it is not recognised.
        repo_field: The field with a row's repo, where it is not recognised.
        path_field: The field with a row's path, where it is not recognised.
        html: A file to write the report to as a web page, which quotes the matching passages.
        attest: A file to write the report to, signed with `key`.
        key: The private key for `attest`.
        passphrase: The key's passphrase or PIN, or a function that returns it.
        timestamp: The address of an RFC 3161 authority, to stamp each signature.
        jobs: How many cores to use. By default, all.
        executor: Any `concurrent.futures.Executor` to read the corpus on.
        scheduler: The address of a Dask scheduler to read the corpus on.
        work_dir: A folder that keeps each finished shard's result for a rerun.
        shard: "I/N", to read only that share. The same call without it merges the shares.
        limits: Bounds on the size of what is read.
        progress: Called as the work advances.

    Returns:
        The report. A corpus that could not be read in full is never a pass.

    Raises:
        UsageError: An argument is wrong, or a path does not exist.
        BundlekitError: The scan could not run, as when a file cannot be written or the scheduler does not answer.
    """

    if depth not in get_args(Depth):
        raise UsageError(f"There is no depth {depth!r}. Give exact, minhash or full.")
    if renamed and depth == "exact":
        raise UsageError("A renamed copy is no exact copy. Leave out --renamed or --depth exact.")
    renamed = depth == "full" if renamed is None else renamed
    fields = {"text": text_field, "id": id_field, "repo": repo_field, "path": path_field}
    named = " and ".join(f"--{kind}-field" for kind, name in fields.items() if name is not None)
    given, (corpora, documents) = _distinct(one_or_many(path)), _corpora(against)
    _require_right_sides(given, corpora, named)
    parts, limits = existing_parts(with_parts), limits or Limits()
    rules = None
    if policy is not None:
        from bundlekit._policy.policy import read_policy  # It loads `cryptography`.

        rules = read_policy(policy)
    inputs = [*given, *parts, *corpora, *(rules.inputs if rules else ())]
    page = page_at(html, [*inputs, attest, key])
    signer = attester("dedup", attest, key, passphrase, timestamp, inputs)
    execution = execution_of(jobs, executor, scheduler, work_dir, shard, [*given, *parts, *corpora])
    kinds = sort_inputs(corpora, limits)
    has_corpus = bool(kinds.corpora) or documents is not None
    if not has_corpus and named:
        raise UsageError(f"Earlier deliveries have no fields. Leave out {named}.")
    request = ScanRequest(
        paths=kinds.corpora,
        documents=documents,
        depth=depth,
        renamed=renamed,
        text_field=text_field,
        id_field=id_field,
        repo_field=repo_field,
        path_field=path_field,
        wants_digest=bool(signer),
        execution=execution,
        limits=limits,
        progress=progress,
    )
    reading = Request(limits=limits, jobs=execution.jobs, progress=progress)
    wanted = Wanted(has_corpus, kinds.has_history, renamed, limits, public=bool(signer and not parts))
    with ExitStack() as stack:
        subjects = gather(given, wanted, replace(reading, parts=parts), stack)
        history = history_of(kinds, reading) if kinds.has_history else None
        report = Reporter(subjects, request, history, rules).report()
        if rules and rules.goes_beyond_scans:
            detail = "its keys, and its rules for rights and evidence: `bundlekit verify --policy` applies them"
            report.checks.append(Check("policy", "skipped", detail))
        if html is not None:
            from bundlekit._dedup.passages import located

            page.quote(report, subjects.infos, lambda public, withheld: located(public, subjects, request, withheld))
    return page.written(signer.signed(report, subjects.infos))


def _corpora(against: StrPath | Iterable[object]) -> tuple[list[Path | str], Iterable[object] | None]:
    """Split `against` into paths and documents, consuming at most the first document."""
    if isinstance(against, str | os.PathLike | Document):
        against = [against]
    if isinstance(against, bytes) or not isinstance(against, Iterable):
        raise UsageError(f"Give the corpus as paths or as documents, not as a {type(against).__name__}.")
    if isinstance(against, list | tuple):
        against = sorted(against, key=lambda item: not isinstance(item, str | os.PathLike))
    items, paths = iter(against), list[StrPath]()
    for item in items:
        if not isinstance(item, str | os.PathLike):
            return _distinct_places(paths), chain([item], items)
        paths.append(item)
    return _distinct_places(paths), None if paths else ()


def _distinct_places(given: list[StrPath]) -> list[Path | str]:

    distinct: dict[str, Path | str] = {}
    for place in map(corpus_place, given):
        distinct.setdefault(place if isinstance(place, str) else os.path.realpath(place), place)
    return list(distinct.values())


def _distinct(paths: Iterable[StrPath]) -> list[Path]:
    distinct: dict[str, Path] = {}
    for path in paths:
        if is_address(path):
            raise UsageError(f"{shown(str(path))}: only a corpus may be an address. Download what is to be checked.")
        found = existing(path)
        distinct.setdefault(os.path.realpath(found), found)
    return list(distinct.values())


def _require_right_sides(given: list[Path], corpora: list[Path | str], field_options: str) -> None:
    """Refuse an index or a fingerprint file on the wrong side: read as plain files, they would pass."""

    if not given:
        raise UsageError("Give at least one bundle or folder to check.")
    for path in filter(is_index, given):
        raise UsageError(f"{path}: this is an index of a corpus. Give it after --against.")
    for path in filter(is_fingerprint_file, (each for each in corpora if isinstance(each, Path))):
        raise UsageError(f"{path}: this is a fingerprint file, not a corpus. Give it before --against.")
    if field_options and corpora and all(map(is_index, corpora)):
        raise UsageError(f"An index's fields were chosen when it was built. Leave out {field_options}.")
