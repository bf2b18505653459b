"""Choosing whole families whose tasks add up to a share of the pack."""

from collections import defaultdict
from collections.abc import Sequence


def chosen(sizes: Sequence[int], wanted: float, least: int, most: int) -> set[int]:
    """The places of families whose sizes add up close to `wanted`, and from `least` to `most` if that can be.

    Earlier places are preferred, so a shuffled list gives a fair draw.
    """
    room, taken = min(max(round(wanted), least), most), set()
    for place, size in enumerate(sizes):
        if size <= room:
            taken.add(place)
            room -= size
    total = sum(sizes[place] for place in taken)
    if least <= total <= most and abs(total - wanted) <= max(0.5, wanted / 100):
        return taken
    return _closest(sizes, wanted, least, most)


def _closest(sizes: Sequence[int], wanted: float, least: int, most: int) -> set[int]:
    """Subset sums, as the bits of an integer."""
    lots = _lots(sizes)
    reachable = [1]
    for size, places in lots:
        reachable.append(reachable[-1] | reachable[-1] << size * len(places))
    totals = (total for total, bit in enumerate(reversed(f"{reachable[-1]:b}")) if bit == "1")
    total = min(totals, key=lambda each: (not least <= each <= most, abs(each - wanted)))
    taken: set[int] = set()
    for (size, places), without in zip(reversed(lots), reversed(reachable[:-1]), strict=True):
        if not without >> total & 1:
            taken.update(places)
            total -= size * len(places)
    return taken


def _lots(sizes: Sequence[int]) -> list[tuple[int, list[int]]]:
    """Families of one size in lots of 1, 2, 4 and so on, from which any number of them can be made up."""
    by_size: defaultdict[int, list[int]] = defaultdict(list)
    for place, size in enumerate(sizes):
        by_size[size].append(place)
    return [
        (size, places[(1 << power) - 1 : (2 << power) - 1])
        for size, places in by_size.items()
        for power in range(len(places).bit_length())
    ]
