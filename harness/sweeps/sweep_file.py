"""A sweep's YAML file, and the units that it stands for."""

import glob
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, RootModel, ValidationError, model_validator

from flipbench.data_cards.located_yaml import LocatedYaml
from flipbench.harness.given import run_options
from flipbench.harness.identity import OTHER_MODELS, public_name, with_adapters
from flipbench.harness.runner import chosen, folder_name
from flipbench.harness.sweeps.unit import Unit
from flipbench.leaderboard.run_info import ModelInfo
from flipbench.leaderboard.validation import PAGE_FOLDER
from flipbench.tasks.errors import FlipbenchError
from flipbench.tasks.limits import MAX_SWEEP_MODELS

_STEP = re.compile(
    r"(?:^|(?:step|checkpoint|ckpt|iter)[-_=]?)(\d+)$|(?:step|checkpoint|ckpt|iter)[-_=]?(\d+)[-_]", re.I
)
_WILDCARD = re.compile(r"[*?\[]")


def _typed(arguments: Any, depth: int = 2) -> Any:
    """Values as lm-eval types them on its command line."""
    from lm_eval.utils import handle_arg_string

    if isinstance(arguments, dict) and depth:
        return {k: handle_arg_string(v) if isinstance(v, str) else _typed(v, depth - 1) for k, v in arguments.items()}
    if not isinstance(arguments, str):
        raise ValueError("expected lines of name: value")
    return arguments


def _listed(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Word = Annotated[str, BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)]
Names = Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]
Arguments = Annotated[Any, BeforeValidator(_typed)]


class _Settings(BaseModel):
    """The options of ``flipbench run``, and ``gpus``."""

    model_config = ConfigDict(extra="forbid", protected_namespaces=(), str_strip_whitespace=True)

    gpus: Annotated[int, Field(ge=0)] | None = None
    scenarios: Names | None = None
    limit: int | None = None
    family: str | None = None
    chat: bool | None = None
    dtype: Word | None = None
    device: Word | None = None
    backend: Word | None = None
    model_args: Arguments = None
    track: Word | None = None
    style: Word | None = None
    samples: int | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    request_args: Arguments = None

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, given: Any) -> Any:
        """Takes a model's bare name, a setting spelt as its option is, and one left empty."""
        if isinstance(given, str) and cls is _Entry:
            return {"model": given}
        if not isinstance(given, dict):
            raise ValueError("expected a list of models")
        named = {re.sub("[- ]", "_", name): value for name, value in given.items() if value not in ("", "~", "null")}
        return {"revision" if name == "revisions" else name: value for name, value in named.items()}


class _Entry(_Settings):
    model: Annotated[str, Field(min_length=1)]
    revision: Names | None = None
    name: str | None = None
    step: int | None = None


_Entries = Annotated[list[_Entry], Field(min_length=1, max_length=MAX_SWEEP_MODELS)]


class _Sweep(_Settings):
    models: _Entries
    seed: str | None = None
    dataset: str | None = None


def _beside(name: str, base: Path) -> str:
    """A folder that is named from the sweep's file, or else from here. Anything else is left for the Hub."""
    found = next((path for root in (base, Path()) if (path := root / Path(name).expanduser()).is_dir()), None)
    return str(found.absolute()) if found else name


def _step(name: str) -> int | None:
    return int(found[1] or found[2]) if (found := _STEP.search(name)) else None


def _checkpoint(folder: Path, unnamed: int) -> dict[str, Any]:
    """Labels from its last ``unnamed`` path parts. A training's checkpoints share a name, which makes them a curve."""
    for part in [folder, *folder.parents][:unnamed]:
        if (step := _step(part.name)) is not None:
            return {"name": part.parent.resolve().name, "step": step}
    return {"name": "-".join(folder.parts[-unnamed:])} if unnamed > 1 else {}


def _models(entry: _Entry, base: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each model that an entry stands for, with the labels that its name implies."""
    if _WILDCARD.search(entry.model) and not Path(_beside(entry.model, base)).is_dir():
        pattern = Path(entry.model).expanduser()
        unnamed = len(pattern.parts) - next(n for n, part in enumerate(pattern.parts) if _WILDCARD.search(part))
        for root in (base, Path()):
            paths = (root / name for name in glob.iglob(str(pattern), root_dir=root))  # noqa: PTH207
            if found := list(islice((path.absolute() for path in paths if path.is_dir()), MAX_SWEEP_MODELS + 1)):
                yield from sorted(
                    ((str(p), _checkpoint(p, unnamed)) for p in found), key=lambda m: (m[1].get("step", 0), m[0])
                )
                return
        raise FlipbenchError(f"{entry.model} matches no folder")
    model = _beside(entry.model, base)
    if entry.revision:
        yield from ((model, {"revision": revision, "step": _step(revision)}) for revision in entry.revision)
    else:
        yield model, _checkpoint(Path(model), 1) if Path(model).is_dir() else {}


def _units(sweep: _Sweep, entry: _Entry, base: Path) -> Iterator[Unit]:
    shared, own = sweep.model_dump(exclude={"models"}), entry.model_dump(exclude={"model", "revision"})
    for model, implied in _models(entry, base):
        options = {
            name: value for layer in (shared, implied, own) for name, value in layer.items() if value is not None
        }
        gpus = options.pop("gpus", None)
        if "dataset" in options:
            options["dataset"] = _beside(options["dataset"], base)
        given, asked = run_options(model, **options)
        options["model_args"] = {
            k: _beside(str(v), base) if k in OTHER_MODELS else v for k, v in given.model_args.items()
        }
        options |= {"dtype": given.dtype, "revision": given.revision, "device": given.device}
        chosen(asked)
        name = given.name or with_adapters(public_name(model), given.model_args)
        revision = None if given.revision == f"step{given.step}" else given.revision
        labels = ModelInfo(name=name, revision=revision, step=given.step, family=given.family)
        folder = folder_name(labels, given.chat, asked.answering, given.dtype * (given.dtype != "auto"))
        yield Unit(folder, model, options, gpus)


def read_sweep(path: Path) -> list[Unit]:
    """Checks every setting that can be checked without a model, before any is run."""
    file, keys = LocatedYaml(path), [*_Entry.model_fields, *_Sweep.model_fields, "revisions"]
    sweep = _Sweep(models=file.read(RootModel[_Entries], keys).root) if file.is_list else file.read(_Sweep, keys)
    units: dict[str, Unit] = {}
    for number, entry in enumerate(sweep.models):
        try:
            for unit in _units(sweep, entry, path.parent):
                if units.setdefault(unit.name.lower(), unit) != unit or unit.name.lower() == PAGE_FOLDER:
                    raise FlipbenchError(f"two things would be written to {unit.name}; give each its own name or step")
                if len(units) > MAX_SWEEP_MODELS:
                    raise FlipbenchError(f"more than the limit of {MAX_SWEEP_MODELS:,} models; split the sweep")
        except (FlipbenchError, ValidationError) as error:
            problem = error if isinstance(error, FlipbenchError) else "{loc[0]}: {msg}".format(**error.errors()[0])
            raise FlipbenchError(f"{file.place([number] if file.is_list else ['models', number])}: {problem}") from None
    return list(units.values())
