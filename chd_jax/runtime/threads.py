"""Jobs in threads, which fill the cores."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from threadpoolctl import threadpool_limits

from chd_jax.runtime.devices import get_local_devices

# The host's share of a search holds Python's lock, so more threads than this only take memory.
_MAX_THREADS = 12


def count_usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """On small matrices, BLAS's own threads only spin on the cores that `map_in_threads` needs."""
    with threadpool_limits(1, "blas"):
        yield


def map_in_threads[Job, Result](
    work: Callable[[Job, Any], Result], jobs: Iterable[Job], platform: str | None
) -> Iterator[Result]:
    """`work(job, device)` for each job, in order, with few results held at once.

    XLA gains little from a second core on steps as small as ours, but threads do. There are two a
    core, so that one computes while the other waits for Python's lock. For NumPy work, `platform`
    and `device` are None. A second thread would then only contend for the lock, so there is one.
    """
    devices = get_local_devices(platform) if platform else [None]
    threads = max(min((2 if platform else 1) * count_usable_cores(), _MAX_THREADS), len(devices))
    pending: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for number, job in enumerate(jobs):
            pending.append(pool.submit(work, job, devices[number % len(devices)]))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # So that Ctrl-C waits for no running job.


def map_on_host[Job, Result](work: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
    """Returns `work(job)` for each job, in order, for NumPy work."""
    return list(map_in_threads(lambda job, _: work(job), jobs, None))
