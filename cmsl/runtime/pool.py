"""Execute jobs on local threads, or on the workers of a Dask cluster."""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol

from cmsl.errors import CmslError, InputError
from cmsl.runtime.extras import import_extra

log = logging.getLogger("cmsl")

_CONNECT_TIMEOUT = 10
_RESPONSE_TIMEOUT = 30  # a scheduler that leaves a request unanswered for this long is lost
_POLL_INTERVAL = 0.4
_DASK_CLIENT_LOGGERS = (
    "distributed.client",
    "distributed.batched",
    "distributed.cfexecutor",
    "distributed.comm.core",
    "distributed.comm.tcp",
    "distributed.comm.utils",
    "distributed.core",
    "distributed.protocol.core",
    "distributed.utils",
    "distributed.utils_comm",
    "tornado.application",
    "asyncio",
)
_worker_runners: dict[str, JobRunner[Any, Any]] = {}


class JobRunner[Job, Output](Protocol):
    """Executes the jobs of one pool in one process. It is created from the number of jobs that can run at once."""

    def run_job(self, job: Job, /) -> Output:
        """Return the output of `job`. Several threads may call this at once."""

    def close(self) -> None:
        """Stop the running jobs, and reject later ones."""


@dataclass
class Pool[Job, Output]:
    """A scheduling loop over the callbacks of a local or a Dask executor."""

    submit_job: Callable[[Job], Future[Output]]
    count_slots: Callable[[], int]
    """Return the number of jobs that can run at once. Each callback raises `CmslError` if the pool fails."""
    collect_output: Callable[[Future[Output]], Output | None] = Future.result
    jobs_per_slot: int = 1
    """The number of jobs to keep submitted for each slot. Each holds a copy of its data."""

    def run_jobs[Tag](
        self, jobs: Iterable[tuple[Tag, Job]], is_expired: Callable[[], bool], may_queue: bool = True
    ) -> Iterator[tuple[Tag, Output | None]]:
        """Yield the tag and the output of each of `jobs` exactly once, in order of completion.

        The output is None if every worker that tried the job died. Once `is_expired`, which is polled, no further
        job is submitted. Without `may_queue`, a job is submitted only when a slot is free.
        """
        pending, running = iter(jobs), dict[Future[Output], Tag]()
        jobs_per_slot = self.jobs_per_slot if may_queue else 1

        def pop_output(future: Future[Output]) -> tuple[Tag, Output | None]:
            output = self.collect_output(future)
            return running.pop(future), output

        try:
            while True:
                slot_count = self.count_slots()
                while not is_expired() and len(running) < jobs_per_slot * max(1, slot_count):
                    if (tagged_job := next(pending, None)) is None:
                        break
                    running[self.submit_job(tagged_job[1])] = tagged_job[0]
                if not running or (not slot_count and is_expired()):
                    return
                yield from map(pop_output, wait(running, _POLL_INTERVAL, FIRST_COMPLETED).done)
        except CmslError:
            for future in list(running):  # outputs that arrived before the failure are still valid
                if future.done() and not future.cancelled() and not future.exception():
                    yield pop_output(future)
            raise


@contextmanager
def open_local_pool[Job, Output](
    slot_count: int, create_runner: Callable[[int], JobRunner[Job, Output]]
) -> Iterator[Pool[Job, Output]]:
    """Open a pool that calls one runner from `slot_count` threads."""
    with ThreadPoolExecutor(slot_count) as threads, closing(create_runner(slot_count)) as runner:
        yield Pool(lambda job: threads.submit(runner.run_job, job), lambda: slot_count)


@contextmanager
def open_dask_pool[Job, Output](
    address: str, create_runner: Callable[[int], JobRunner[Job, Output]]
) -> Iterator[Pool[Job, Output]]:
    """Open a pool with a runner on each worker of the scheduler at `address`. Dask repeats a dead worker's jobs."""
    distributed, token = import_extra("distributed", "cluster"), uuid.uuid4().hex
    lost_message, is_lost = f"the connection to the Dask scheduler at {address} was lost", False

    @contextmanager
    def require_connection() -> Iterator[None]:
        """Dask reports a lost scheduler with many exception types, and some are plain `Exception`s."""
        nonlocal is_lost
        try:
            if is_lost or client.status != "running":
                raise ConnectionError(f"the client's status is {client.status!r}")
            yield
        except Exception as error:
            is_lost = True
            raise CmslError(lost_message) from error

    @require_connection()
    def submit_job(job: Job) -> Future[Output]:
        return executor.submit(_run_on_worker, token, create_runner, job)

    @require_connection()
    def count_slots() -> int:
        return sum(client.nthreads(callback_timeout=_RESPONSE_TIMEOUT).values())

    def collect_output(future: Future[Output]) -> Output | None:
        try:
            return future.result()
        except distributed.KilledWorker:
            return None
        except Exception as error:
            count_slots()  # raises if the cause is a lost scheduler
            raise CmslError(f"the Dask cluster failed: {error!r}") from error

    with ExitStack() as cleanup:
        for logger in map(logging.getLogger, _DASK_CLIENT_LOGGERS):
            logger.addFilter(_should_log)
            cleanup.callback(logger.removeFilter, _should_log)
        client = _connect_client(distributed, address)
        executor = client.get_executor(pure=False)
        try:
            if not count_slots():
                log.info("The Dask cluster has no workers yet; waiting for one.")
            yield Pool(submit_job, count_slots, collect_output, jobs_per_slot=2)
        finally:
            with suppress(CmslError, KeyboardInterrupt), require_connection():
                client.run(_close_runner, token, create_runner, on_error="ignore", callback_timeout=_CONNECT_TIMEOUT)
            with suppress(Exception, KeyboardInterrupt):  # neither may lose the outputs so far
                client.close()


def _connect_client(distributed: ModuleType, address: str) -> Any:
    class Client(distributed.Client):  # type: ignore[name-defined]
        def start(self, **keywords: Any) -> None:
            """`timeout` does not cover the handshake, which a suspended scheduler never completes."""
            try:
                super().start(callback_timeout=2 * _CONNECT_TIMEOUT, **keywords)
            except Exception:
                self.close()
                raise

    try:
        return Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except Exception as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error


def _should_log(record: logging.LogRecord) -> bool:
    """Keep only debug records: the pool reports a failure in one line, where the Dask client would log several."""
    return record.levelno < logging.INFO


def _run_on_worker[Job, Output](token: str, create_runner: Callable[[int], JobRunner[Job, Output]], job: Job) -> Output:
    from distributed import get_worker

    return _worker_runners.setdefault(token, create_runner(get_worker().state.nthreads)).run_job(job)


def _close_runner(token: str, create_runner: Callable[[int], JobRunner[Any, Any]]) -> None:
    """End the jobs of one pool on this worker. The closed runner stays, and rejects late jobs."""
    _worker_runners.setdefault(token, create_runner(1)).close()
