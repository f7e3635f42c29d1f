"""Scores a model into a run folder, doing only what is missing."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tqdm import tqdm

from flipbench.harness.identity import identify
from flipbench.harness.options import PROGRESS_FORMAT, AnswerOptions, ModelOptions, RunOptions
from flipbench.harness.provenance import with_command
from flipbench.leaderboard.run_folder import Run
from flipbench.leaderboard.run_info import AskedScenario, ModelInfo
from flipbench.leaderboard.run_writer import writing
from flipbench.tasks import DEFAULT_SEED
from flipbench.tasks.answers.questions import answer_suite, in_words
from flipbench.tasks.errors import FlipbenchError
from flipbench.tasks.registry import RANKED, SCENARIOS, select
from flipbench.tasks.suite import Suite, load_suite

SAVE_SECONDS = 5


def folder_name(model: ModelInfo, chat: bool | None, answering: AnswerOptions | None, *more: str) -> str:
    step = None if model.step is None else f"step{model.step}"
    asked_as = f"answer-{answering.style}" + "-plain" * (chat is False) if answering else "chat" * bool(chat)
    name = "-".join(filter(None, [model.name.replace("/", "--"), model.revision, step, asked_as, *more]))
    return re.sub(r"[^\w.-]+", "_", name).lstrip(".")[:200]


def default_folder(model: ModelInfo, chat: bool | None, suite: Suite, answering: AnswerOptions | None = None) -> Path:
    """Runs on fresh or custom data go a level down, so that rendering or publishing ``runs`` leaves them out."""
    custom = next((f"{n}-{suite.info(n).content_hash[:8]}" for n in suite.versions if n not in SCENARIOS), "")
    parent = "runs/other-data" if custom or suite.seed != DEFAULT_SEED else "runs"
    return Path(parent, folder_name(model, chat, answering, suite.seed[:24] * (suite.seed != DEFAULT_SEED), custom))


def chosen(asked: RunOptions) -> tuple[Suite, list[str]]:
    """The track's rows, and the scenarios to run. Replies cost money, so by default only the ranked are asked."""
    suite = load_suite(asked.dataset, asked.seed)
    if asked.answering is None:
        return suite, select("all" if asked.scenarios is None else asked.scenarios, suite.versions)
    in_text = answer_suite(suite)
    spec = asked.scenarios or ("ranked" if set(RANKED) <= in_text.versions.keys() else "all")
    for name in select(spec, suite.versions):
        if name in spec.lower():  # Named, and not merely part of a group.
            in_words(name)
    return in_text, select(spec, in_text.versions)


def _store(steps: Iterator[tuple[set[str], float]], save: Callable[[str], None], progress: bool) -> None:
    unsaved: set[str] = set()

    def save_all() -> float:
        for name in sorted(unsaved):
            save(name)
            unsaved.remove(name)
        return time.monotonic()

    saved_at = save_all()
    with tqdm(
        total=1.0, desc="Scoring", bar_format=PROGRESS_FORMAT, smoothing=0, mininterval=1, disable=not progress
    ) as bar:
        try:
            for changed, share in steps:
                unsaved |= changed
                bar.update(min(share, 1 - bar.n))
                if time.monotonic() - saved_at > SAVE_SECONDS:
                    saved_at = save_all()
        finally:
            save_all()


def run_model(options: ModelOptions, asked: RunOptions, out: str | Path | None, progress: bool) -> Run:
    suite, names = chosen(asked)
    rows, answering = {name: suite.rows(name) for name in names}, asked.answering
    model = identify(options)
    folder = Path(out or default_folder(model, options.chat, suite, answering))
    with writing(folder) as writer:
        # Imported late, so that a mistake above is reported before torch has loaded.
        from flipbench.harness.backends import Backend
        from flipbench.harness.tracks import AskingInWords, Predicting

        backend = Backend(options, model, answering is not None)
        track = AskingInWords(backend, answering) if answering else Predicting(backend)
        with backend.explained("cannot prepare the prompts"):
            examples = {name: track.example(rows[name][0]) for name in rows}
            info = track.describe(suite.seed, next(iter(examples.values())))
        scenarios = {name: AskedScenario(**suite.info(name).model_dump(), prompt=examples[name]) for name in rows}
        source = options.model if isinstance(options.model, str) else None
        info = with_command(info.model_copy(update={"scenarios": scenarios}), rows, asked.dataset, source)
        stored = writer.resumable(info, rows)
        done = {name: track.stored(stored, name) if stored and name in stored.info.scenarios else {} for name in rows}
        work = track.work([row for name in rows for row in list(rows[name])[: asked.limit]], done)
        run = writer.start(info, rows)
        if progress and work.announcement:
            print(work.announcement, file=sys.stderr)
        try:
            _store(work.steps, lambda name: track.save(writer, name, done[name]), progress)
        except FlipbenchError as error:
            raise FlipbenchError(f"{error}. What was saved is kept, and the same command resumes it") from error
        return run
