"""One request for a reply, whatever writes it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from flipbench.tasks.answers.replies import Reply

# Newly finished replies by their order's place. One with none only gives the caller a turn.
Arriving = Iterator[dict[int, Reply]]


class Order(NamedTuple):
    prompt: Any
    max_tokens: int
    temperature: float
    seed: int
