"""S3, and servers that speak its protocol, through pyarrow."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, unquote

import pyarrow.fs as fs

from bundlekit._corpus import remote
from bundlekit._corpus.addresses import parse, shown
from bundlekit._corpus.remote import RemoteEntry, RemoteHandle, RemoteStore, changed
from bundlekit._findings.errors import UsageError

_OPTIONS = ("region", "endpoint_override", "scheme", "anonymous")
_REFUSED = re.compile(
    r"AWS Error (ACCESS_DENIED|INVALID_|SIGNATURE_|MISSING_AUTH|UNRECOGNIZED_CLIENT)|HTTP status (301|40[0135])"
)
_NOT_THERE = re.compile(r"AWS Error (NO_SUCH_(BUCKET|KEY)|RESOURCE_NOT_FOUND)|Bucket '.*' not found")
_SECOND = 10**9


class S3Store(RemoteStore):
    def __init__(self, address: str) -> None:
        link = parse(address)
        self._root, self._is_prefix = link.place.rstrip("/"), link.place.endswith("/")
        options = dict(parse_qsl(link.query, keep_blank_values=True))
        if not self._root.partition("/")[0] or options.keys() - _OPTIONS:
            remedy = f"Write s3://BUCKET/PREFIX. Only these may follow a question mark: {', '.join(_OPTIONS)}."
            raise UsageError(f"{shown(address)}: this is no S3 address. {remedy}")
        self._settings = _settings(link.login, options)
        self.server = self._settings.get("endpoint_override") or f"s3://{self._root.partition('/')[0]}"

    def describe(self, name: str) -> RemoteEntry:
        with _sorting_errors():
            # A prefix is never asked for as an object: that needs another right, and both may exist.
            info = None if self._is_prefix else self._client().get_file_info(self._path(name))
        if info is None or info.type == fs.FileType.Directory:
            return RemoteEntry("/")
        if info.type == fs.FileType.NotFound:
            raise FileNotFoundError
        # Some tools mark a folder with an empty object of its name.
        if not info.size and self._find(self._path(name), allow_not_found=True):
            return RemoteEntry("/")
        return RemoteEntry(name, info.size, info.mtime_ns or 0)

    def list(self, folder: str) -> list[RemoteEntry]:
        found, skip = self._find(self._path(folder.rstrip("/"))), len(self._root) + 1
        folders = {info.path for info in found if not info.is_file}
        files = (info for info in found if info.is_file and (info.size or info.path not in folders))
        return [RemoteEntry(info.path[skip:], info.size, info.mtime_ns or 0) for info in files]

    def open(self, file: RemoteEntry) -> RemoteHandle:
        return _Object(self._client(), self._path(file.name), file)

    def _find(self, path: str, *, allow_not_found: bool = False) -> Any:
        with _sorting_errors():
            return self._client().get_file_info(fs.FileSelector(path, allow_not_found, recursive=True))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}" if name else self._root

    def _client(self) -> Any:
        settings = self._settings
        if "region" not in settings:
            settings = settings | {"region": _region_of(self._root.partition("/")[0])}
        environment = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
        return _client(frozenset(settings.items()), environment, remote.TIMEOUT, os.getpid())


class _Object(RemoteHandle):
    """pyarrow cannot make a read depend on the ETag, so that is compared before and after."""

    def __init__(self, client: Any, path: str, listed: RemoteEntry) -> None:
        self._client, self._path, self._listed = client, path, listed
        with _sorting_errors():
            self._file = client.open_input_file(path)
        self._version = _version(self._file)
        if self._file.size() != listed.size or not _is_of_that_time(self._file, listed.stamp):
            raise changed()

    def read(self, start: int, stop: int) -> bytes:
        try:
            with _sorting_errors():
                data: bytes = self._file.read_at(stop - start, start)
        except OSError as error:
            if "InvalidRange" in str(error) or "HTTP status 416" in str(error):
                raise changed() from None
            raise
        return data

    def confirm(self) -> None:
        with _sorting_errors(), self._client.open_input_file(self._path) as file:
            if _version(file) != self._version:
                raise changed()


def _version(file: Any) -> tuple[object, ...]:
    known = file.metadata()
    return file.size(), known.get("ETag"), known.get("Last-Modified")


def _is_of_that_time(file: Any, listed: int) -> bool:
    """A listing's time has milliseconds. An object's has none, and servers round either way."""
    modified = file.metadata().get("Last-Modified")
    if not (modified and listed):
        return True
    return abs(round(datetime.fromisoformat(modified.decode()).timestamp()) * _SECOND - listed) <= _SECOND


def _settings(login: str, options: dict[str, str]) -> dict[str, Any]:
    """With an endpoint there is always a region, since the client would otherwise ask AWS for one."""
    variable = os.environ.get
    endpoint = options.get("endpoint_override") or variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
    region = options.get("region") or variable("AWS_REGION") or variable("AWS_DEFAULT_REGION")
    scheme, _, host = (endpoint or "").rstrip("/").rpartition("://")
    key, _, secret = map(unquote, login.partition(":"))
    settings = {
        "endpoint_override": host,
        "scheme": scheme.lower() or options.get("scheme"),
        "region": region or (endpoint and "us-east-1"),
        "anonymous": key == "anonymous" or options.get("anonymous", "false").lower() not in ("false", "0", "no"),
        "access_key": secret and key,
        "secret_key": secret,
    }
    return {name: value for name, value in settings.items() if value}


@cache
def _region_of(bucket: str) -> str:
    with _sorting_errors():
        return str(fs.resolve_s3_region(bucket))


@cache
def _client(settings: frozenset[tuple[str, Any]], environment: object, timeout: float, process: int) -> Any:
    """One for each process. That of a parent stays here untouched: using or freeing it would disturb its sockets."""
    once = fs.AwsStandardS3RetryStrategy(max_attempts=1)
    return fs.S3FileSystem(**dict(settings), connect_timeout=timeout, request_timeout=timeout, retry_strategy=once)


@contextmanager
def _sorting_errors() -> Iterator[None]:
    """pyarrow raises a bare OSError for nearly everything."""
    try:
        yield
    except OSError as error:
        if _NOT_THERE.search(str(error)):
            raise FileNotFoundError from None
        if _REFUSED.search(str(error)):
            raise PermissionError(str(error)) from None
        raise
