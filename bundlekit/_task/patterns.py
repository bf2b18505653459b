"""The globs of `third_party` and .harborignore, which are written as in .gitignore."""

import re
from collections.abc import Callable

from bundlekit._findings.content_codes import LAYOUT_INVALID
from bundlekit._findings.errors import Refusal
from bundlekit._integrity.names import MANIFEST


def matcher(patterns: list[str], field: str) -> Callable[[str], bool]:
    """Whether a path, with a final slash if it is a folder, matches. Raises a Refusal for a bad pattern."""
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(patterns).match_file
    except (ValueError, re.error) as error:
        raise Refusal(LAYOUT_INVALID.at(MANIFEST, f"A pattern in `{field}` is invalid: {error}")) from None
