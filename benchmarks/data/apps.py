"""Public applications, read from the user's own clones. None of their text is kept in this project."""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.data.cache import cached
from benchmarks.race import BenchmarkError

LAST_DAY = datetime(2026, 9, 1, tzinfo=UTC)
LARGEST_DOCUMENT = 1 << 20

# A star marks an application that is held out: no rule or threshold was chosen by looking at it.
_MARKED = {
    "TypeScript": """spliit-app/spliit elie222/inbox-zero *oss-apps/split-pro vercel/ai-chatbot shadcn-ui/taxonomy
        *lukevella/rallly dubinc/dub umami-software/umami *linkwarden/linkwarden mfts/papermark miurla/morphic
        *karakeep-app/karakeep mckaywrigley/chatbot-ui *steven-tey/novel""",
    "Python": """sissbruecker/linkding babybuddy/babybuddy healthchecks/healthchecks netbox-community/netbox
        bookwyrm-social/bookwyrm *wger-project/wger django-helpdesk/django-helpdesk milesmcc/shynet
        *spiral-project/ihatemoney CTFd/CTFd *TandoorRecipes/recipes""",
    "Ruby": """docusealco/docuseal pglombardo/PasswordPusher *lobsters/lobsters maybe-finance/maybe huginn/huginn
        *postalserver/postal stringer-rss/stringer Freika/dawarich *basecamp/once-campfire""",
    "Java": """spring-projects/spring-petclinic alfio-event/alf.io *traccar/traccar Athou/commafeed
        shopizer-ecommerce/shopizer *kafbat/kafka-ui obsidiandynamics/kafdrop sismics/docs
        *urlaubsverwaltung/urlaubsverwaltung""",
    "Go": """gotify/server knadh/listmonk *miniflux/v2 usememos/memos hay-kot/homebox *go-shiori/shiori
        filebrowser/filebrowser muety/wakapi *TwiN/gatus *thomiceli/opengist""",
    "PHP": """Kovah/LinkAce Bubka/2FAuth alexjustesen/speedtest-tracker linuxserver/Heimdall
        pinkary-project/pinkary.com *laravelio/laravel.io *solidtime-io/solidtime""",
}
FORKS = {
    "supabase-community/vercel-ai-chatbot": "vercel/ai-chatbot",
    "nautobot/nautobot": "netbox-community/netbox",
    "we-promise/sure": "maybe-finance/maybe",
    "spring-petclinic/spring-petclinic-rest": "spring-projects/spring-petclinic",
    "sysadminsmedia/homebox": "hay-kot/homebox",
    "gtsteffaniak/filebrowser": "filebrowser/filebrowser",
}
STACKS = {stack: names.replace("*", "").split() for stack, names in _MARKED.items()}
APPS = [name for names in STACKS.values() for name in names]
HELD_OUT = frozenset(name[1:] for names in _MARKED.values() for name in names.split() if name.startswith("*"))


@dataclass(frozen=True)
class Snapshot:
    """An application as it was at one commit."""

    name: str
    clone: Path
    commit: str
    date: datetime

    @property
    def slug(self) -> str:
        return f"{self.name.replace('/', '+')}@{self.commit[:10]}"

    def months_before(self, months: int) -> "Snapshot | None":
        return self.at(self.date - timedelta(days=round(30.5 * months)))

    def at(self, date: datetime) -> "Snapshot | None":
        return _last_before(self.name, self.clone, min(date, self.date))

    def folder(self) -> Path:
        def write(folder: Path) -> None:
            for path, content in self._files():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(content)

        return cached(f"apps/folders/{self.slug}", write)

    def shard(self, *, labelled: bool) -> Path:
        """Its text files as Parquet, with the columns `repo_name` and `path` if `labelled`."""

        def write(folder: Path) -> None:
            texts = {path: text for path, content in self._files() if (text := _text(content))}
            table = pa.table({"repo_name": [self.name] * len(texts), "path": list(texts), "content": texts.values()})
            pq.write_table(table, folder / "labelled.parquet", row_group_size=500)
            pq.write_table(table.select(["content"]), folder / "text.parquet", row_group_size=500)

        return cached(f"apps/shards/{self.slug}", write) / ("labelled.parquet" if labelled else "text.parquet")

    def _files(self) -> Iterator[tuple[str, bytes]]:
        """Regular files only. One that a partial clone lacks is left out."""
        entries = [line.split(b"\t", 1) for line in _git(self.clone, "ls-tree", "-rz", self.commit).split(b"\0")[:-1]]
        files = [(path.decode(), about.split()[2]) for about, path in entries if about.startswith(b"100")]
        blobs, at = _git(self.clone, "cat-file", "--batch", stdin=b"\n".join(blob for _, blob in files)), 0
        for path, _ in files:
            end = blobs.index(b"\n", at)
            size, at = blobs[at:end].split()[-1], end + 1
            if size.isdigit():
                yield path, blobs[at : at + int(size)]
                at += int(size) + 1


def latest(clones: Path, name: str) -> Snapshot:
    """`clones` holds the clone, bare or not, as OWNER/NAME."""
    if not (clones / name).is_dir():
        raise BenchmarkError(f"{clones / name} is missing. Clone {name} there, with its history.")
    if not (snapshot := _last_before(name, clones / name, LAST_DAY)):
        raise BenchmarkError(f"{clones / name} has no commit before {LAST_DAY:%Y-%m-%d}. Fetch its history.")
    return snapshot


def _last_before(name: str, clone: Path, date: datetime) -> Snapshot | None:
    found = _git(clone, "log", "-1", "--first-parent", "--format=%H %cI", f"--before={date.isoformat()}").split()
    return Snapshot(name, clone, found[0].decode(), datetime.fromisoformat(found[1].decode())) if found else None


def _git(clone: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    return subprocess.run(["git", "-C", clone, *arguments], input=stdin, capture_output=True, check=True).stdout


def _text(content: bytes) -> str:
    try:
        return "" if len(content) > LARGEST_DOCUMENT or b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return ""
