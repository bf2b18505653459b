def first_places(data: bytes, literals: tuple[bytes, ...], /) -> dict[bytes, int]:
    """Where each literal that `data` holds first starts, in the order given. At most 255, of 3 bytes or more."""
