"""The sections that `dedup` adds to a report."""

import msgspec


class Match(msgspec.Struct, frozen=True):
    path: str


class CorpusSummary(msgspec.Struct, frozen=True):
    documents: int


class OverlapSummary(msgspec.Struct, frozen=True):
    files: int
