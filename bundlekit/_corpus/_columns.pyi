from typing_extensions import Buffer

def split(lines: Buffer, /) -> tuple[list[tuple[int, bytes, bytes, bytes, bytes]], bytes, bytes]:
    """The columns, where each row starts, and the rows that are not JSON. Numbers are packed as int64.

    A column is its parent's index, its key, its data, its offsets and its rows. Column 0 is the row itself.
    """
