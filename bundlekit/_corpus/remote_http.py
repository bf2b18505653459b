"""Remote storage over HTTP, through urllib3: one file, or a folder that the server lists.

fsspec is not used, because its client takes a server that is down for a missing file, and any page with links for a
folder.
"""

import base64
import html
import logging
import os
import re
import ssl
import threading
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from tempfile import SpooledTemporaryFile
from urllib.parse import quote, unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import InvalidHeader, SSLError

from bundlekit._corpus import remote
from bundlekit._corpus.addresses import parse
from bundlekit._corpus.remote import (
    PermanentError,
    RemoteEntry,
    RemoteHandle,
    RemoteStore,
    ServerBusy,
    changed,
    stamp_of,
)
from bundlekit._integrity.archive import CHUNK, plain_chunks
from bundlekit._util.version import VERSION

Response = urllib3.BaseHTTPResponse

_MOST_REDIRECTS = 10
_CONNECTIONS = 32

# urllib3 logs each address with its query, which may be a secret.
_is_ours = ContextVar("is_ours", default=False)
for _module in ("connection", "connectionpool"):
    logging.getLogger(f"urllib3.{_module}").addFilter(lambda _: not _is_ours.get())

_TITLED_LISTING = re.compile(rb"<(title|h1)>\s*(index of|directory listing for) /", re.IGNORECASE)
# Go's has no title, so it is known only by having nothing else. An empty one needs the head that Go writes.
_BARE_LISTING = re.compile(
    rb'(<!doctype html>\n)?(<meta name="viewport"[^>]*>\n)?<pre>\n(<a href="[^"]*">[^<]*</a>\n)+</pre>\n'
    rb'|<!doctype html>\n<meta name="viewport" content="width=device-width">\n<pre>\n</pre>\n'
)
_FRONT_PAGES = ("index.html", "index.htm")
_WHOLE_PAGE = re.compile(rb"</(html|body|pre|table|ul)>\s*$", re.IGNORECASE)
_HREF = re.compile(r"""<a\s(?:(?!<a\s)[^>])*?href\s*=\s*(?:"([^"]*)"|'([^']*)')""", re.IGNORECASE)
_RANGE = re.compile(r"bytes \d+-\d+/(\d+)")
_AS_TYPED = "%/:=&?~+!$,;'@()*[]"
# What comes with a 202 is a note that the file is not ready.
_WITH_THE_FILE = (200, 203, 204, 206)
_TRANSIENT = (202, 408, 425, 429)
_NO_LISTING = (
    "It is a web page, not a file or a list of files.",
    "Give the address of each file itself, or of a folder that the server lists.",
)


def get(url: str, headers: dict[str, str], login: str) -> Response:
    """The body is still to be read. `login` is sent to the server that `url` names, and to no other."""
    named = urlsplit(url)[:2]
    for _ in range(_MOST_REDIRECTS):
        response = _send(url, headers | _credentials("Authorization", login if urlsplit(url)[:2] == named else ""))
        response.url = url
        if not (location := response.get_redirect_location()):
            return response
        response.close()
        # Each step is taken here, since it may need another proxy.
        url = urljoin(url, location.encode("latin-1").decode(errors="replace"))
    raise PermissionError("it redirects in a circle")


def _asked_wait(response: Response) -> float:
    """The seconds of `Retry-After`, which may be a date, or 0."""
    with suppress(InvalidHeader, ValueError, OverflowError):
        return urllib3.Retry().get_retry_after(response) or 0
    return 0


def _send(url: str, headers: dict[str, str]) -> Response:
    scheme, host = urlsplit(url)[:2]
    pools = _pools(None if proxy_bypass(host) else getproxies().get(scheme), os.getpid())
    before = _is_ours.set(True)
    try:
        return pools.request(
            "GET",
            url,
            headers={"User-Agent": f"bundlekit/{VERSION}", **headers},
            timeout=remote.TIMEOUT,
            retries=False,  # One budget covers connections, statuses and bodies that break off: see `retries`.
            redirect=False,
            preload_content=False,
            decode_content=False,
            enforce_content_length=False,  # What came before a break is kept.
        )
    except SSLError as error:
        raise next((each for each in error.args if isinstance(each, ssl.SSLError)), error) from None
    finally:
        _is_ours.reset(before)


@cache
def _pools(proxy: str | None, process: int) -> urllib3.PoolManager:
    """One for each process, as a fork must not share connections."""
    tls = ssl.create_default_context()
    if not proxy:
        return urllib3.PoolManager(maxsize=_CONNECTIONS, ssl_context=tls)
    scheme, _, place = proxy.rpartition("://")
    login, _, host = place.rpartition("@")
    headers = _credentials("Proxy-Authorization", login)
    return urllib3.ProxyManager(
        f"{scheme or 'http'}://{host}", proxy_headers=headers, maxsize=_CONNECTIONS, ssl_context=tls
    )


def _credentials(header: str, login: str) -> dict[str, str]:
    pair = unquote(login if ":" in login else login + ":")
    return {header: "Basic " + base64.b64encode(pair.encode()).decode()} if login else {}


class WebStore(RemoteStore):
    def __init__(self, address: str) -> None:
        link = parse(address)
        host, slash, path = link.place.partition("/")
        self.server = f"{link.scheme}://{host}"
        self._root, self._query = self.server + quote(slash + path, _AS_TYPED), quote(link.query, _AS_TYPED)
        self._login = link.login

    def describe(self, name: str) -> RemoteEntry:
        if not name and (self._root.endswith("/") or self._root == self.server):
            return RemoteEntry("/")
        # Not HEAD, which a signed address does not allow.
        try:
            response = self.get(name, "bytes=0-0")
        except _PastTheEnd:
            return RemoteEntry(name, 0, stamp_of("empty"))
        with response:
            if _is_html(response):
                came_from, asked = _path_of(response), urlsplit(self._url(name)).path
                if not name and came_from == asked + "/":
                    return RemoteEntry("/")
                if came_from != asked or not (name or asked.endswith((".html", ".htm"))):
                    raise PermanentError(*_NO_LISTING)
            size = _size_of(response)
            if size is None or response.status == 206:
                length = sum(map(len, plain_chunks(response)))  # This also frees the connection for another request.
                size = length if size is None else size
            return RemoteEntry(name, size, self.stamp(response))

    def list(self, folder: str) -> list[RemoteEntry]:
        base = self._url(folder).rstrip("/") + "/"
        with self._request(base, {}) as response:
            page = response.read() if _is_html(response) else b""
        base = urljoin(response.url or base, _path_of(response))
        if not (_TITLED_LISTING.search(page) or _BARE_LISTING.fullmatch(page)) or self._is_a_file(page, response, base):
            raise PermanentError(*_NO_LISTING)
        if not _WHOLE_PAGE.search(page[-1024:]):
            raise OSError("the list of files stops early")
        links = (html.unescape(one or other) for one, other in _HREF.findall(page.decode(errors="surrogateescape")))
        inside = _unquoted(base)
        targets = {_unquoted(urljoin(base, re.split("[?#]", link)[0])) for link in links}
        names = (target.removeprefix(inside) for target in targets if target.startswith(inside))
        return [RemoteEntry(folder + name) for name in names if name and ".." not in name.split("/")]

    def open(self, file: RemoteEntry) -> RemoteHandle:
        return _Download(self, file)

    def get(self, name: str, span: str) -> Response:
        return self._request(self._url(name), {"Range": span})

    def stamp(self, response: Response) -> int:
        """The query counts, as it may be all that tells two files apart."""
        mark = response.headers.get("ETag") or response.headers.get("Last-Modified")
        return stamp_of(mark, self._query) if mark else 0

    def _url(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{quote(name, errors='surrogateescape')}" if name else self._root

    def _request(self, url: str, headers: dict[str, str]) -> Response:
        response = get(f"{url}?{self._query}" if self._query else url, headers, self._login)
        if response.status not in _WITH_THE_FILE:
            response.close()
            raise _failure(response)
        return response

    def _is_a_file(self, page: bytes, response: Response, folder: str) -> bool:
        """A server sends a folder's `index.html` in place of its listing, and that may say anything."""
        if not ("Last-Modified" in response.headers or "ETag" in response.headers):
            return False
        if response.headers.get("Accept-Ranges") == "bytes":
            return True
        for url in (folder + name for name in _FRONT_PAGES):
            with suppress(FileNotFoundError, PermissionError), self._request(url, {}) as file:
                if _path_of(file) == urlsplit(url).path and file.read(len(page) + 1) == page:
                    return True
        return False


class _PastTheEnd(PermanentError):
    pass


class _Download(RemoteHandle):
    """Each answer is compared with the listing. A server that ignores ranges is read once, into a temporary file."""

    def __init__(self, web: WebStore, listed: RemoteEntry) -> None:
        self._web, self._listed, self._lock = web, listed, threading.Lock()
        self._stream: Response | None = None
        self._copy = SpooledTemporaryFile(16 * CHUNK)  # noqa: SIM115
        self._streamed = 0

    def read(self, start: int, stop: int) -> bytes:
        if self.has_ranges:
            response = self._ask(start, stop)
            if response.status == 206:
                with response:
                    return response.read(stop - start)
            self.has_ranges = False
            with self._lock:
                if self._stream:
                    response.close()
                self._stream = self._stream or response
        with self._lock:
            self._copy_until(stop)
            self._copy.seek(start)
            return self._copy.read(stop - start)

    def close(self) -> None:
        self._copy.close()
        if self._stream:
            self._stream.close()

    def _ask(self, start: int, stop: int) -> Response:
        response = self._web.get(self._listed.name, f"bytes={start}-{stop - 1}")
        if _size_of(response) not in (None, self._listed.size) or self._web.stamp(response) != self._listed.stamp:
            response.close()
            raise changed()
        if response.status == 206 and not response.headers["Content-Range"].startswith(f"bytes {start}-"):
            response.close()
            raise OSError("another range came than was asked for")
        return response

    def _copy_until(self, stop: int) -> None:
        """After a break the answer starts again, and what is here already is passed over."""
        while (copied := self._copy.seek(0, 2)) < stop:
            stream, streamed = self._stream or self._ask(0, self._listed.size or 0), self._streamed
            self._stream, self._streamed = None, 0
            try:
                if not (chunk := stream.read(min(CHUNK, stop - streamed))):
                    raise OSError("the answer stops early")
                if streamed + len(chunk) == self._listed.size and stream.read(1):
                    raise changed()
                self._copy.write(chunk[copied - streamed :])
            except BaseException:
                stream.close()
                raise
            self._stream, self._streamed = stream, streamed + len(chunk)


def _failure(response: Response) -> Exception:
    if (status := response.status) == 416:
        return _PastTheEnd(*changed().args)
    if status in (404, 410):
        return FileNotFoundError()
    if status in (429, 503) and (seconds := _asked_wait(response)):
        return ServerBusy(f"HTTP status {status}, with a wait of {seconds:,.0f} seconds", seconds)
    return (OSError if status >= 500 or status in _TRANSIENT else PermissionError)(f"HTTP status {status}")


def _size_of(response: Response) -> int | None:
    if response.status != 206:
        return response.length_remaining
    if span := _RANGE.fullmatch(response.headers.get("Content-Range", "")):
        return int(span[1])
    raise PermanentError("The server does not say how long it is.", "Download it, and scan the copy.")


def _is_html(response: Response) -> bool:
    return response.headers.get("Content-Type", "").partition(";")[0].strip().lower() == "text/html"


def _path_of(response: Response) -> str:
    return urlsplit(response.url or "").path


def _unquoted(url: str) -> str:
    return unquote(url, errors="surrogateescape")
