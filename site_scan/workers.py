"""Run jobs on local processes or on a Dask cluster, with results in order."""

import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager
from typing import TypeVar

from ..common.errors import EdgesmithError, needs_extra

Job = TypeVar("Job")
Result = TypeVar("Result")

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
MOST_DEFAULT_WORKERS = 8  # each takes some hundred megabytes


def map_in_order(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    useful_workers: int,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Result]:
    """`jobs` is drawn on only as workers come free, so memory does not grow with their number."""
    with needs_extra("scan"):
        import loky
    if workers is not None and workers < 1:
        raise EdgesmithError(f"--workers is {workers}.", "Give 1 or more.")
    workers = min(useful_workers, workers or min(loky.cpu_count(), MOST_DEFAULT_WORKERS))
    if workers <= 1 and not scheduler:
        yield from map(work, jobs)
        return
    with _cluster(scheduler) if scheduler else _local_pool(workers) as (executor, width):
        pending: deque[Future[Result]] = deque()
        for job in jobs:
            pending.append(executor.submit(work, job))
            if len(pending) > 2 * width:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def _local_pool(workers: int) -> Iterator[tuple[Executor, int]]:
    """loky starts its processes alike on every system, and without running the caller's script again."""
    import loky

    pool = loky.ProcessPoolExecutor(
        workers, env=ONE_THREAD, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
    )
    try:
        yield pool, workers
    except BrokenExecutor as error:
        raise EdgesmithError(
            "A worker process was stopped, most likely for lack of memory.", "Use fewer --workers."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


@contextmanager
def _cluster(address: str) -> Iterator[tuple[Executor, int]]:
    with needs_extra("cluster"):
        from distributed import Client

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise EdgesmithError(
            f"No Dask scheduler answers at {address}.",
            "Start one with `dask scheduler`, and give its address.",
        ) from error
    with client:
        threads: dict[str, int] = client.nthreads()  # pyright: ignore[reportAssignmentType]
        yield client.get_executor(pure=False), max(1, sum(threads.values()))
