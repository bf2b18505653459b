"""promises.txt: the facts about the public surface that users may rely on. A line goes only when that is asked for."""

from pathlib import Path

from tools.surface import REQUIRES

SNAPSHOT = Path(__file__).parent.parent / "tests/promises.txt"


def promised(snapshot: Path = SNAPSHOT) -> set[str]:
    return set(snapshot.read_text(encoding="utf-8").splitlines())


def broken(promises: set[str], facts: set[str]) -> list[str]:
    """The promises that `facts` do not keep."""
    required = {subject: set(names.split()) for subject, is_list, names in map(_parted, facts) if is_list}

    def asks_for_less(promise: str) -> bool:
        subject, _, names = _parted(promise)
        return subject in required and required[subject] <= set(names.split())

    return sorted(promise for promise in promises - facts if not asks_for_less(promise))


def extend(facts: set[str], snapshot: Path = SNAPSHOT, *, breaking: bool = False) -> None:
    """Add the new facts. While a promise is broken, nothing is written, unless `breaking` lets it go."""
    promises = promised(snapshot)
    faults = broken(promises, facts)
    if faults and not breaking:
        remedy = "Restore them, or put the upgrade step in CHANGELOG.md and run `make generate ARGS=--break-promises`"
        raise SystemExit("\n".join([f"These promises of {snapshot.name} are broken. {remedy}:", *faults]))
    snapshot.write_text("".join(f"{line}\n" for line in sorted(promises.difference(faults) | facts)), encoding="utf-8")


def _parted(fact: str) -> tuple[str, str, str]:
    return fact.partition(REQUIRES)
