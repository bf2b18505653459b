"""A task's traits, and what they say about it against earlier deliveries."""

from collections.abc import Iterator, Mapping

from bundlekit._audit.families.model import Kin, Traits
from bundlekit._audit.families.reading import traits_of

__all__ = ["Kin", "Traits", "redeliveries", "traits_of"]


def redeliveries(new: Mapping[str, Traits], earlier: Mapping[str, Traits]) -> Iterator[Kin]:
    """At most one for each new task, by name: the earlier task that it repeats, or else one on the same repo."""
    from bundlekit._audit.families.copies import copies
    from bundlekit._audit.families.families import on_known_repos

    old_names, new_names = sorted(earlier), sorted(new)
    names = [*old_names, *new_names]
    tasks = [*(earlier[name] for name in old_names), *(new[name] for name in new_names)]
    found = {link.later: link._replace(severity="note") for link in on_known_repos(tasks, len(earlier))}
    found |= {link.later: link for link in copies(tasks, len(earlier))}
    for _, link in sorted(found.items()):
        yield Kin(names[link.later], names[link.earlier], link.is_sure, link.why, link.severity == "warning")
