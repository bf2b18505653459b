"""One GET through urllib3, with its redirects, the environment's proxies, and the system's certificates."""

import base64
import logging
import os
import ssl
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import InvalidHeader, SSLError

from bundlekit._corpus.remote import store
from bundlekit._util.version import VERSION

Response = urllib3.BaseHTTPResponse

_MOST_REDIRECTS = 10
_CONNECTIONS = 32

# urllib3 logs each address with its query, which may be a secret.
_is_ours = ContextVar("is_ours", default=False)
for _module in ("connection", "connectionpool"):
    logging.getLogger(f"urllib3.{_module}").addFilter(lambda _: not _is_ours.get())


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


def asked_wait(response: Response) -> float:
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
            timeout=store.TIMEOUT,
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
