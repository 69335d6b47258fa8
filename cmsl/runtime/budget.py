"""The threads that a computation may use, under the `Deadline` of its run."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

from cmsl.runtime import machine
from cmsl.runtime.deadline import Deadline
from cmsl.runtime.memory import fits_in_memory, require_memory


class Budget:
    """Runs work on up to `threads` threads, by default one for each core. It has no mutable state of its own.

    `check`, `on_stop`, `remaining` and `stop_flag` come from `deadline`; `fits` and `require` test memory.
    """

    fits = staticmethod(fits_in_memory)
    require = staticmethod(require_memory)

    def __init__(self, threads: int | None = None, deadline: Deadline | None = None) -> None:
        self.threads = threads or machine.get_core_count()
        self.deadline = deadline or Deadline()
        self.stop_flag = self.deadline.stop_flag

    @property
    def remaining(self) -> float:
        return self.deadline.remaining

    def check(self) -> None:
        self.deadline.check()

    def on_stop(self, interrupt: Callable[[], object]) -> AbstractContextManager[None]:
        return self.deadline.on_stop(interrupt)

    def run_parallel[T](self, work: Callable[[int], T], max_threads: int | None = None) -> list[T]:
        """Call `work(thread_index)` on each of up to `max_threads` threads, and then `check`.

        The threads live for this call only, which keeps concurrent solves and `fork` safe.
        """
        thread_count = self.threads if max_threads is None else min(self.threads, max_threads)
        if thread_count <= 1:
            results = [work(0)]
        else:
            with ThreadPoolExecutor(thread_count - 1) as pool:
                futures = [pool.submit(work, index) for index in range(1, thread_count)]
                results = [work(0), *(future.result() for future in futures)]
        self.check()
        return results

    def map_parallel[Item, T](
        self, work: Callable[[Item], T], items: Sequence[Item], max_threads: int | None = None
    ) -> list[T]:
        """Return `work(item)` for each of `items`, which up to `max_threads` threads take from one queue."""
        queue, results = iter(list(enumerate(items))), {}

        def consume_queue(_: int) -> None:
            for index, item in queue:
                results[index] = work(item)

        self.run_parallel(consume_queue, len(items) if max_threads is None else min(max_threads, len(items)))
        return [results[index] for index in range(len(items))]

    def map_slices[T](self, work: Callable[[slice], T], count: int, min_length: int) -> list[T]:
        """Return `work(part)` for consecutive parts of `range(count)`: one for each thread, or for `min_length`."""
        part_count = max(1, min(self.threads, count // min_length))
        return self.run_parallel(
            lambda part: work(slice(count * part // part_count, count * (part + 1) // part_count)), part_count
        )

    def run_interruptible[T](self, work: Callable[[], T]) -> T:
        """Run `work` on another thread, so that this one receives Ctrl-C and can stop its kernels."""
        pool = ThreadPoolExecutor(1)
        try:
            return pool.submit(work).result()
        except KeyboardInterrupt:
            self.deadline.stop()
            raise
        finally:
            pool.shutdown(wait=False)
