"""What the repo says of itself: its name and its licence."""

import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from bundlekit._integrity.names import REPO
from bundlekit._task.harbor.env import TASK_TOML, harbor_config, read_document
from bundlekit._task.task import Task

_PACKAGE_FILES = (
    ("pyproject.toml", ("project",)),
    ("pyproject.toml", ("tool", "poetry")),
    ("Cargo.toml", ("package",)),
    ("package.json", ()),
    ("composer.json", ()),
)
_LICENSE_FILE = re.compile(r"(licen[cs]e|copying)([-._].*)?", re.IGNORECASE)
# The GNU licences are left out: their text does not say whether later versions apply.
_TEXTS = {
    "MIT": r"permission is hereby granted, free of charge, .{200,500} the above copyright notice",
    "Apache-2.0": r"apache license,? version 2\.0",
    "MPL-2.0": r"mozilla public license,? version 2\.0",
    "ISC": r"distribute this software for any purpose with or without fee is hereby granted, provided that",
    "BSD-3-Clause": r"with the distribution\. .{0,9}(neither the name|the names? of) .{0,200}to endorse or promote",
    "BSD-2-Clause": r"provided with the distribution\. this software is provided",
}
_MORE_TERMS = re.compile(r"commons clause|general public license(?!, version)|all advertising materials|not evil")


def spdx(text: object) -> str | None:
    try:
        return canonicalize_license_expression(text) if isinstance(text, str) else None
    except InvalidLicenseExpression:
        return None


def source_name(task: Task) -> str | None:
    return next((table["name"] for _, table in _packages(task) if isinstance(table.get("name"), str)), None)


def source_license(task: Task) -> tuple[str, str] | None:
    """An SPDX expression, and the path that it was read from."""
    for path, table in (*_packages(task), (TASK_TOML, harbor_config(task).toml.metadata)):
        stated = table.get("license")
        if expression := spdx(stated.get("text") if isinstance(stated, dict) else stated):
            return expression, path
    paths = [f"{REPO}/{name}" for name in task.snapshot.children(REPO) if _LICENSE_FILE.fullmatch(name)]
    if len(paths) == 1:
        text = " ".join((read_document(task, paths[0]) or b"").decode(errors="replace").lower().split())
        found = [name for name, pattern in _TEXTS.items() if re.search(pattern, text)]
        if len(found) == 1 and not _MORE_TERMS.search(text):
            return found[0], paths[0]
    return None


def _packages(task: Task) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, keys in _PACKAGE_FILES:
        if data := read_document(task, path := f"{REPO}/{name}"):
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                table = (json.loads if name.endswith(".json") else tomllib.loads)(data.decode("utf-8-sig"))
                for key in keys:
                    table = table[key]
                if isinstance(table, dict):
                    yield path, table
