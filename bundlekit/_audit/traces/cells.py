"""Do the Parquet and JSONL files hold the same rows?"""

import json
from datetime import UTC, datetime
from typing import Any

from blake3 import blake3

from bundlekit._audit.traces.rows import Faults
from bundlekit._task.traces.rows import JSONL, PARQUET, Row, single_precision

_Key = tuple[str, ...]


class Comparison:
    """Takes the two files side by side. A row whose twin has not come yet waits as digests of its cells."""

    def __init__(self, path: str) -> None:
        self.faults = Faults(path)
        self._waiting: dict[str, dict[_Key, dict[str, bytes]]] = {JSONL: {}, PARQUET: {}}

    def add(self, rows: dict[str, Row]) -> None:
        """The next row of each file that has one, by the file's name.

        Equal cells become one object, so that whatever compares them later need not read them again.
        """
        if len(rows) == 2 and _key(rows[JSONL]) == _key(rows[PARQUET]):
            one, other = rows[JSONL], rows[PARQUET]
            unlike = [column for column in one | other if not _alike(one.get(column), other.get(column))]
            other.update({column: one[column] for column in one.keys() - unlike})
            if unlike:
                self._compare(_key(one), _digests(one, unlike), _digests(other, unlike))
            return
        for name, row in rows.items():
            key, cells = _key(row), _digests(row, list(row))
            twin = self._waiting[JSONL if name == PARQUET else PARQUET].pop(key, None)
            if twin is None:
                self._waiting[name][key] = cells
            else:
                self._compare(key, cells, twin)

    def require_every_twin(self) -> None:
        for name, waiting in self._waiting.items():
            for trial, episode, _ in waiting:
                self.faults.add(f"only {name}", f"Only {name} has a row for {episode} of {trial}")

    def _compare(self, key: _Key, one: dict[str, bytes], other: dict[str, bytes]) -> None:
        if unlike := [f"`{column[:50]}`" for column in one | other if one.get(column) != other.get(column)]:
            self.faults.add("cells", f"It differs from {JSONL} in {', '.join(unlike[:5])}, for {key[1]} of {key[0]}")


def _key(row: Row) -> _Key:
    return tuple(str(row.get(column) or "")[:300] for column in ("trial_name", "episode", "trace_source"))


def _alike(one: Any, other: Any) -> bool:
    return type(one) is type(other) and bool(one == other)


def _digests(row: Row, columns: list[str]) -> dict[str, bytes]:
    """Parquet has no absent cell, only a null one, and pandas adds its index to it."""
    cells = {column: _plain(row.get(column)) for column in columns if not column.startswith("__index_level_")}
    if isinstance(date := cells.get("date"), str):
        cells["date"] = _moment(date)
    return {
        column: blake3(json.dumps(cell, sort_keys=True, default=str).encode()).digest(16)
        for column, cell in cells.items()
        if cell is not None
    }


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: cell for key, item in value.items() if (cell := _plain(item)) is not None}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return None if value != value else int(value) if value.is_integer() else single_precision(value)
    return value.isoformat() if isinstance(value, datetime) else value


def _moment(text: str) -> str | float:
    """A Parquet writer may have made a timestamp of the text."""
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return text
