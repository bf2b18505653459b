"""What the solver of a task may see."""

import re

from bundlekit._integrity.links import Escape, LinkResolver
from bundlekit._integrity.listing import Listing
from bundlekit._integrity.snapshot import Snapshot, link_targets

# Not task.toml: it can hold the grader's and the solution's settings.
_VISIBLE = re.compile(r"env/(instruction\.md$|environment(/|$)|steps/[^/]+/(instruction\.md$|workdir(/|$)))")
_ABOVE_VISIBLE = re.compile(r"env(/steps(/[^/]+)?)?")


def agent_view(snapshot: Snapshot) -> Listing:
    """The instruction and the environment, without the links that lead out of those."""
    links = LinkResolver(link_targets(snapshot.entries))

    def stays_inside(link: str) -> bool:
        try:
            return bool(_VISIBLE.match(links.resolve(link) or link))
        except Escape:
            return False

    visible = (entry for path, entry in snapshot.entries.items() if _VISIBLE.match(path))
    return {entry.path: entry for entry in visible if entry.kind != "l" or stays_inside(entry.path)}


def is_beyond_view(folder: str) -> bool:
    return not (_VISIBLE.match(folder) or _ABOVE_VISIBLE.fullmatch(folder))
