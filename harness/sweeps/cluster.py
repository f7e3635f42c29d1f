"""Runs a sweep's units as Ray tasks, which send their runs back as they go."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from flipbench.harness.sweeps import shipping
from flipbench.harness.sweeps.unit import Unit, WorkerDied, work
from flipbench.leaderboard.run_folder import run_files
from flipbench.leaderboard.run_writer import RunWriter, writing
from flipbench.tasks.errors import FlipbenchError, first_line

_SEND_SECONDS = 2
Files = dict[str, bytes]


def _task(unit: Unit, stored: Files, folders: dict[str, shipping.Folder], driver: str) -> Iterator[Files | str | None]:
    """Yields the run's files as they change, and last what ``work`` returned."""
    on_driver = NodeAffinitySchedulingStrategy(driver, soft=False)
    read: Any = ray.remote(shipping.read_chunk).options(num_cpus=0, scheduling_strategy=on_driver)
    with TemporaryDirectory(prefix="flipbench-") as scratch, ThreadPoolExecutor(1) as thread:
        unit = shipping.made_local(unit, folders, Path(scratch), lambda *place: ray.get(read.remote(*place)))
        folder = Path(scratch, "run")
        RunWriter(folder).receive(stored)
        working, is_done = thread.submit(work, unit, folder), False
        while not is_done:
            is_done = bool(wait([working], _SEND_SECONDS).done)
            files = run_files(folder)
            if changed := {name: content for name, content in files.items() if stored.get(name) != content}:
                yield changed
            stored = files
        yield working.result()


class Cluster:
    # Each unit that is running or queued holds its folder's lock.
    width = 256

    def __init__(self, address: str) -> None:
        if address.startswith("ray://"):
            raise FlipbenchError(
                "Ray Client cannot stream results; run on a node of the cluster, with HOST:PORT or auto"
            )
        self._is_ours = not ray.is_initialized()
        try:
            if self._is_ours:
                ray.init(address=address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise FlipbenchError(f"cannot join a Ray cluster at {address} ({first_line(error)})") from error
        self._nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self._driver, self._task = ray.get_runtime_context().get_node_id(), ray.remote(_task)
        self._running, self._lock, self._is_stopped = set[Any](), threading.Lock(), False

    def _submit(self, unit: Unit, folder: Path) -> Any:
        gpus = unit.gpus_needed(int(max(node.get("GPU", 0) for node in self._nodes)))
        # On a CPU a model takes a whole node, since two would compete for its memory.
        cpus = 1 if gpus or unit.is_served else min((n["CPU"] for n in self._nodes if n.get("CPU")), default=1)
        task: Any = self._task.options(num_gpus=gpus, num_cpus=cpus, max_retries=0, name=f"flipbench {unit.name}")
        with self._lock:
            if self._is_stopped:
                raise WorkerDied
            self._running.add(stream := task.remote(unit, run_files(folder), shipping.folders_of(unit), self._driver))
        return stream

    def work(self, unit: Unit, folder: Path) -> str | None:
        with writing(folder) as writer:
            stream = self._submit(unit, folder)
            try:
                for sent in map(ray.get, stream):
                    if not isinstance(sent, dict):
                        return None if sent is None else str(sent)
                    writer.receive(sent)
            except ray.exceptions.RayTaskError as error:
                return f"its node could not run it ({first_line(error.cause)})"
            except ray.exceptions.RayError:
                pass
            finally:
                with self._lock:
                    self._running.remove(stream)
                    ray.cancel(stream, force=True)
        raise WorkerDied

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            for stream in self._running:
                ray.cancel(stream, force=True)

    def leave(self) -> None:
        if self._is_ours:
            ray.shutdown()
