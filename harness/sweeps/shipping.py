"""Gets a unit's folders, such as a checkpoint, from the driver's disk to a node that cannot see them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from flipbench.harness.identity import OTHER_MODELS
from flipbench.harness.sweeps.unit import Unit

CHUNK_BYTES = 32 * 2**20
# A trainer's state, which can be several times the size of the weights.
_NOT_NEEDED = (".*", "*.pt", "*.pth", "optimizer*", "training_args.bin", "checkpoint-*", "global_step*")


def _listing(folder: Path) -> dict[str, tuple[int, int]]:
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    needed = [p for p in paths if not any(Path(part).match(pattern) for part in p.parts for pattern in _NOT_NEEDED)]
    return {path.as_posix(): ((stat := (folder / path).stat()).st_size, stat.st_mtime_ns) for path in needed}


@dataclass(frozen=True)
class Folder:
    """``files`` gives each one's size and time of change, on the driver."""

    on_driver: Path
    files: dict[str, tuple[int, int]]


def folders_of(unit: Unit) -> dict[str, Folder]:
    arguments = unit.options.get("model_args", {})
    named = [unit.options.get("dataset"), *map(arguments.get, OTHER_MODELS), None if unit.is_served else unit.model]
    return {name: Folder(Path(name).resolve(), _listing(Path(name))) for name in named if name and Path(name).is_dir()}


def read_chunk(path: Path, start: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(CHUNK_BYTES)


def made_local(unit: Unit, folders: dict[str, Folder], scratch: Path, fetch: Callable[[Path, int], bytes]) -> Unit:
    """The unit, with a copy in ``scratch`` in place of each folder that this node does not share."""
    copies = {}
    for number, (name, folder) in enumerate(folders.items()):
        if Path(name).is_dir() and _listing(Path(name)) == folder.files:
            continue
        copy = scratch / str(number) / folder.on_driver.name
        copy.mkdir(parents=True)
        for file, (size, _) in folder.files.items():
            (copy / file).parent.mkdir(parents=True, exist_ok=True)
            with (copy / file).open("wb") as written:
                written.writelines(fetch(folder.on_driver / file, start) for start in range(0, size, CHUNK_BYTES))
        copies[name] = str(copy)

    def moved(options: dict, names: set[str]) -> dict:
        return options | {name: copies.get(options[name], options[name]) for name in names & options.keys()}

    arguments = {"model_args": moved(unit.options.get("model_args", {}), OTHER_MODELS)}
    return replace(unit, model=copies.get(unit.model, unit.model), options=moved(unit.options, {"dataset"}) | arguments)
