"""A plan on Ray Data: one model for each worker, from and to storage that all of them share."""

import logging
import os
import queue
import secrets
from collections.abc import Iterator
from dataclasses import replace
from logging.handlers import QueueHandler
from pathlib import Path
from typing import Any

from tpcnet.backends import BACKENDS
from tpcnet.errors import TPCNetError, UnavailableError, require
from tpcnet.inference.enhancer import Enhancer
from tpcnet.media.batch import Batch, Outcome
from tpcnet.media.ledger import Ledger
from tpcnet.media.plan import Plan, Task

log = logging.getLogger(__name__)

_FILES_PER_BLOCK = 8  # what a worker takes at once, and so what is tried again if it dies
_THREADS = 4  # more workers with few threads each use a CPU better
_RETRIES = 3  # a file that kills every worker must not do so for ever


def run_on_ray(
    work: Plan,
    settings: dict[str, Any],
    address: str,
    workers: int | None,
    batch_settings: dict[str, Any],
) -> Iterator[Outcome]:
    """`settings` are `Enhancer`'s. With device `cuda` each worker takes a GPU, and else CPUs."""
    if work.folder is None:
        raise TPCNetError("--ray writes to a folder; give -o one")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = require("ray", "ray", "--ray")
    data = require("ray.data", "ray", "--ray")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise UnavailableError(
            f"found no Ray cluster at {address}; start one with: ray start --head"
        ) from error
    try:
        yield from _run(ray, data, work, work.folder, settings, workers, batch_settings)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise TPCNetError(f"Ray gave up ({cause}); run it again to do what is missing") from error
    finally:
        ray.shutdown()


def _run(
    ray: Any,
    data: Any,
    work: Plan,
    folder: Path,
    settings: dict[str, Any],
    workers: int | None,
    batch_settings: dict[str, Any],
) -> Iterator[Outcome]:
    named = BACKENDS.get(settings.get("backend", "auto"))
    on_gpu = settings.get("device") == "cuda" or bool(named and named.devices == ("cuda",))
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    largest = int(max(node.get("CPU", 0) for node in nodes))
    threads = settings.get("threads") or max(1, min(_THREADS, largest // (workers or 1)))
    kind, each = ("GPU", 1) if on_gpu else ("CPU", threads)
    room = sum(int(node.get(kind, 0)) // each for node in nodes)
    if room < (workers or 1):
        raise UnavailableError(
            f"the cluster has {kind}s for {room} workers of {each} each; "
            "lower --workers or --threads, or add machines"
        )
    model = settings.get("model")
    settings = settings | {"threads": threads, "model": model and Path(model).absolute()}
    batch_settings = batch_settings | {"asked_device": settings.get("device", "auto")}
    settings |= {} if on_gpu else {"device": "cpu"}
    count = min(workers or room, len(work.tasks))
    size = min(_FILES_PER_BLOCK, len(work.tasks) // count)

    context = data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    tasks = [_absolute(task) for task in work.tasks]
    blocks = [{"first": first, "last": first + size} for first in range(0, len(tasks), size)]
    rows = data.from_items(blocks, override_num_blocks=len(blocks)).flat_map(
        _Worker,
        fn_constructor_args=(tasks, folder.absolute(), settings, batch_settings),
        compute=data.ActorPoolStrategy(size=count),
        num_cpus=0 if on_gpu else threads,
        num_gpus=int(on_gpu),
        max_restarts=-1,
        max_task_retries=_RETRIES,
    )
    for row in rows.iter_rows():
        if row["index"] < 0:
            raise TPCNetError(f"a worker cannot start: {os.fsdecode(row['error'])}")
        for note in os.fsdecode(row["notes"]).splitlines():
            log.warning("%s", note)
        error = os.fsdecode(row["error"]) or None
        yield Outcome(work.tasks[row["index"]], error, row["already_done"])
    Ledger(folder).gather()


class _Worker:
    def __init__(
        self, tasks: list[Task], folder: Path, settings: dict[str, Any], batch: dict[str, Any]
    ) -> None:
        self._tasks, self._problem = tasks, ""
        # A worker's log reaches nobody, so its warnings travel with its results.
        self._warnings: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        (handler := QueueHandler(self._warnings)).setLevel(logging.WARNING)
        logging.getLogger("tpcnet").addHandler(handler)
        try:
            # Appending to one file from several machines is not safe on NFS.
            ledger = Ledger(folder, writer=secrets.token_hex(4))
            self._batch = Batch(Enhancer(**settings), ledger, **batch)
        except (TPCNetError, OSError) as error:  # raised here, Ray would only start us again
            self._problem = str(error)

    def __call__(self, block: dict[str, int]) -> list[dict[str, Any]]:
        if self._problem:
            return [self._row(-1, self._problem, False)]
        tasks = self._tasks[block["first"] : block["last"]]
        return [
            self._row(
                block["first"] + tasks.index(outcome.task), outcome.error, outcome.already_done
            )
            for outcome in self._batch.run(tasks)
        ]

    def _row(self, index: int, error: str | None, already_done: bool) -> dict[str, Any]:
        """A file's name need not be valid text, so messages travel as bytes."""
        notes = [self._warnings.get().getMessage() for _ in range(self._warnings.qsize())]
        messages = {"error": os.fsencode(error or ""), "notes": os.fsencode("\n".join(notes))}
        return {"index": index, "already_done": already_done, **messages}


def _absolute(task: Task) -> Task:
    paths = {name: path and path.absolute() for name, path in vars(task).items()}
    return replace(task, **paths)
