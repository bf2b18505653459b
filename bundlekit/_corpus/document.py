"""A text of a corpus that is not in files."""

import msgspec


class Document(msgspec.Struct, frozen=True):
    """One text to check against. `id` names it in the report."""

    id: str | int
    text: str | bytes
