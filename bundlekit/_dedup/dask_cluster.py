"""Run shards on an existing Dask cluster. Each worker is checked, and is sent the query directly."""

import asyncio
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

from bundlekit._corpus.addresses import without_secrets
from bundlekit._corpus.model import Shard
from bundlekit._corpus.streams import opened
from bundlekit._dedup import executors
from bundlekit._dedup.executors import Job, Payload, Reply, Work, WorkerPool, WorkerRequest
from bundlekit._findings.errors import BundlekitError
from bundlekit._util.version import VERSION

ANSWER_SECONDS = 10.0
"""For the scheduler to answer, and then to have a worker."""
RETURN_SECONDS = 60.0
"""For a worker to come, once all have gone."""

HEARTBEAT_SECONDS = 15.0
"""A worker that the scheduler has not heard from for this long is given no more work."""

_LOOK_SECONDS = 2.0
_SENDING_SECONDS = 300.0
_INSTALL = f"Install bundlekit[dask]=={VERSION} on every worker."
_SHARE = "Every worker must see the same files under the same path or address."


@contextmanager
def connected(address: str) -> Iterator[Any]:
    from distributed import Client

    try:
        # Over TCP or TLS a client opens no socket but to the scheduler. It is not made the process's default.
        client = Client(address, timeout=ANSWER_SECONDS, set_as_default=False, direct_to_workers=False)
    except OSError as error:
        remedy = "Check that it is running, and that this is its own port and not the dashboard's."
        raise BundlekitError(f"{address}: no Dask scheduler answers there. {remedy}") from error
    except Exception as error:
        raise BundlekitError(f"{address}: Dask cannot connect to it: {error}") from error
    try:
        deadline = time.monotonic() + ANSWER_SECONDS
        while not client.nthreads():
            if time.monotonic() > deadline:
                raise BundlekitError(f"{address}: the scheduler has no workers. Start some: dask worker {address}")
            time.sleep(0.1)
        yield client
    finally:
        with suppress(OSError):
            client.close()


class DaskPool(WorkerPool):
    def __init__(self, client: Any, work: Work) -> None:
        super().__init__(client.get_executor(pure=False), work, 1)
        self._client, self._any_worker = client, self._executor
        self._last_look = self._last_had_workers = time.monotonic()

    def submit(self, submission: WorkerRequest) -> Future[Reply]:
        # The scheduler unpickles each task, and would need bundlekit for any other function.
        return self._executor.submit(pickle.loads, pickle.dumps(_Call(submission)))

    def note_reply(self, reply: Reply) -> None:
        """Not needed: the scheduler reports the number of threads."""

    def send_payload(self, sample: Job) -> bool:
        try:
            workers = self._responsive()
            self.width = max(1, sum(workers.values()))
            require_version(self._client, list(workers), ANSWER_SECONDS)
            lacking = [name for name, has in self._ask(workers, executors.has_payload) if has is not True]
            for name, fault in _on(self._client, lacking, prepare, self.payload, sample, seconds=_SENDING_SECONDS):
                # What nobody can read is the scan's to report.
                if fault and not _remote_fault(sample.shard):
                    raise BundlekitError(f"The worker {name} {fault}")
        except BundlekitError:
            raise
        except Exception:
            # A lost connection takes many forms. Submissions then carry the payload, and workers check each.
            return False
        return True

    def killed_workers(self, error: BaseException) -> bool:
        from distributed import KilledWorker

        return isinstance(error, KilledWorker)

    def has_begun(self, futures: Iterable[Future[Reply]]) -> bool:
        """Dask's futures never say that they are running, so the workers are asked."""
        try:
            said = self._ask(self._responsive(), executors.is_running)
        except Exception:
            return True
        return not said or any(answer for _, answer in said)

    def _ask(self, workers: Iterable[str], about_run: Callable[[str], object]) -> list[tuple[str, object]]:
        return _on(self._client, list(workers), about_run, self.run, seconds=ANSWER_SECONDS)

    def _responsive(self) -> dict[str, int]:
        """The threads of each worker that is not frozen. Until Dask drops one that is, submissions avoid it."""

        def heard_from(dask_scheduler: Any) -> dict[str, tuple[int, float]]:
            """Being local, this is sent as code."""
            import time

            return {
                name: (each.nthreads, time.time() - each.last_seen) for name, each in dask_scheduler.workers.items()
            }

        every = self._client.run_on_scheduler(heard_from)
        workers = {name: threads for name, (threads, silence) in every.items() if silence < HEARTBEAT_SECONDS}
        self._executor = self._any_worker
        if 0 < len(workers) < len(every):
            self._executor = self._client.get_executor(pure=False, workers=list(workers), allow_other_workers=True)
        return workers

    def outage_reason(self) -> str | None:
        """Detect a cluster without workers, for which Dask would wait for ever."""
        if self._client.status not in ("running", "connecting"):
            return "The scheduler no longer answers."
        if (now := time.monotonic()) - self._last_look > _LOOK_SECONDS:
            self._last_look = now
            with suppress(Exception):
                if self._client.nthreads():
                    self._responsive()
                    self._last_had_workers = now
            if now - self._last_had_workers > RETURN_SECONDS:
                return f"The cluster has had no worker for {RETURN_SECONDS:.0f} seconds."
        return None

    def release(self) -> None:
        if self._client.status == "running":
            with suppress(Exception):
                self._ask(self._responsive(), executors.drop_payload)


def require_version(client: Any, workers: list[str], seconds: float = RETURN_SECONDS) -> None:
    def version() -> str | None:
        """Being local, this is sent as code, so a worker without bundlekit can run it."""
        try:
            from bundlekit._util.version import VERSION
        except ImportError:
            return None
        return VERSION

    for name, theirs in _on(client, workers, version, seconds=seconds):
        if theirs != VERSION:
            has = f"has bundlekit {theirs}, not {VERSION}" if isinstance(theirs, str) else "lacks bundlekit"
            raise BundlekitError(f"The worker {name} {has}. {_INSTALL}")


def _on(
    client: Any,
    workers: list[str],
    function: Callable[..., object],
    *arguments: object,
    seconds: float,
) -> list[tuple[str, object]]:
    """Each worker's answer or exception. One that has gone meanwhile is left out."""
    said = (
        client.run(function, *arguments, workers=workers, on_error="return", callback_timeout=seconds)
        if workers
        else {}
    )
    return [(name, answer) for name, answer in sorted(said.items()) if not isinstance(answer, OSError)]


class _Call:
    """Unpickling this runs the submission."""

    def __init__(self, submission: WorkerRequest) -> None:
        self._submission = submission

    def __reduce__(self) -> tuple[object, ...]:
        return executors.run_submission, (self._submission,)


async def prepare(payload: Payload, sample: Job) -> str | None:
    """Runs on a worker, off its event loop. Returns what is wrong: `Client.run` can garble an exception."""
    return await asyncio.to_thread(_prepare, payload, sample)


def _prepare(payload: Payload, sample: Job) -> str | None:
    try:
        executors.load_payload(payload)
    except Exception as error:
        return f"cannot load the query: {error!r}. {_INSTALL}"
    try:
        executors.require_same_files(sample)
        fault = _remote_fault(sample.shard)
    except BundlekitError as error:
        fault = str(error)
    return fault and f"cannot see the corpus. {fault} {_SHARE}"


def _remote_fault(shard: Shard) -> str | None:
    if shard.address:
        try:
            with opened(shard.sources[0], shard.address) as file:
                file.read(1)
        except Exception as error:
            return without_secrets(f"{shard.sources[0].path}: {error}".rstrip(".") + ".", shard.address)
    return None
