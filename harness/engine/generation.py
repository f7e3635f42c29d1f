"""Writes replies with a transformers model, in batches that shrink as their replies end."""

import random
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import GenerationConfig

from flipbench.harness.engine import architectures, memory
from flipbench.tasks.errors import FlipbenchError

# Finished replies leave the batch after this many tokens at most.
_CHUNK = 16


class Job(NamedTuple):
    prompt: tuple[int, ...]
    max_tokens: int
    temperature: float = 0
    seed: int = 0


class Written(NamedTuple):
    """Without the token that ended it."""

    tokens: list[int]
    is_cut_off: bool


class _Sampler:
    """Draws each row's token from that row's own seed, so that a reply does not depend on its batch."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.rows = [(job.temperature, random.Random(job.seed).random) for job in jobs]

    def __call__(self, _: Tensor, logits: Tensor) -> Tensor:
        if not logits.amax(dim=-1).isfinite().all():
            raise FlipbenchError("a logit is not finite; the weights may be broken or have overflowed (try float32)")
        for row, (temperature, uniform) in enumerate(self.rows):
            if temperature:
                totals = (logits[row] / temperature).softmax(dim=-1).cumsum(dim=-1)
                logits[row, torch.searchsorted(totals, uniform() * totals[-1])] = torch.inf
        return logits


def _padded(prompts: Sequence[tuple[int, ...]], pad: int, left: bool, device: Any) -> tuple[Tensor, Tensor]:
    def stacked(rows: list[Tensor], value: int) -> Tensor:
        side = "left" if left else "right"
        return torch.nn.utils.rnn.pad_sequence(rows, True, value, side).to(device)

    tokens = [torch.tensor(prompt) for prompt in prompts]
    return stacked(tokens, pad), stacked([torch.ones_like(row) for row in tokens], 0)


def _generate(model: Any, ids: Tensor, mask: Tensor, ends: Collection[int], **options: Any) -> tuple[Tensor, Any]:
    """The sequences and, if its rows can be dropped, the cache. The checkpoint's own penalties are set aside."""
    own = model.generation_config
    model.generation_config = GenerationConfig(
        decoder_start_token_id=own.decoder_start_token_id, eos_token_id=sorted(ends), pad_token_id=min(ends)
    )
    try:
        given = {name: value for name, value in options.items() if value is not None}
        output = model.generate(ids, attention_mask=mask, use_cache=True, return_dict_in_generate=True, **given)
    finally:
        model.generation_config = own
    cache = getattr(output, "cache", None)
    return output.sequences, cache if hasattr(cache, "reorder_cache") else None


def write_batch(model: Any, jobs: Sequence[Job], ends: Collection[int]) -> Iterator[dict[int, Written]]:
    """Yields replies by their place in ``jobs``, as they end."""
    is_causal, cache = not model.config.is_encoder_decoder, None
    distinct = {prompt: n for n, prompt in enumerate(dict.fromkeys(job.prompt for job in jobs))}
    ids, mask = _padded(list(distinct), min(ends), is_causal, model.device)
    # transformers cannot go on from the state of a model that has no attention.
    resumes = is_causal and any("Attention" in type(module).__name__ for module in model.modules())
    if resumes and len(distinct) < len(jobs):  # Samples of one prompt read it once.
        _, cache = _generate(model, ids[:, :-1], mask[:, :-1], ends, max_new_tokens=1)
    kept, sampler = [distinct[job.prompt] for job in jobs], _Sampler(jobs)
    active, written = list(range(len(jobs))), [list[int]() for _ in jobs]
    while active:
        if cache is not None and kept != list(range(len(ids))):
            cache.reorder_cache(ids.new_tensor(kept))
        ids, mask, room = ids[kept], mask[kept], [jobs[n].max_tokens - len(written[n]) for n in active]
        # Short at first, since many replies are a few words.
        chunk = min(_CHUNK, max(4, len(written[active[0]])), *room) if resumes else max(room)
        longer, cache = _generate(model, ids, mask, ends, max_new_tokens=chunk, logits_processor=[sampler], cache=cache)
        new, done = longer[:, ids.shape[1] if is_causal else 1 :], {}
        for n, tokens, left in zip(active, new.tolist(), room, strict=True):
            end = next((place for place, token in enumerate(tokens[:left]) if token in ends), None)
            written[n] += tokens[:left][:end]
            if end is not None or len(written[n]) == jobs[n].max_tokens:
                done[n] = Written(written[n], is_cut_off=end is None)
        yield done
        kept = [place for place, n in enumerate(active) if n not in done]
        active, sampler.rows = [active[place] for place in kept], [sampler.rows[place] for place in kept]
        ids, mask = longer, torch.cat([mask, torch.ones_like(new)], dim=1)


def write(model: Any, jobs: Sequence[Job], ends: Collection[int]) -> Iterator[dict[int, Written]]:
    """Yields replies by their place in ``jobs``. ``ends`` are the tokens that end one."""
    waiting = sorted(range(len(jobs)), key=lambda n: (jobs[n].max_tokens, len(jobs[n].prompt), jobs[n].prompt))
    share, threshold = 1.0, architectures.rope_threshold(model.config)
    while waiting:
        longest = jobs[waiting[-1]]
        size = max(int(share * memory.reply_batch(model, len(longest.prompt), longest.max_tokens)), 1)
        # Past its threshold, a model's positions depend on the longest row of the batch.
        if any(len(jobs[n].prompt) + jobs[n].max_tokens > threshold for n in waiting[-size:]):
            size = 1
        batch = [n for n in waiting[-size:] if len(jobs[n].prompt) <= 2 * len(longest.prompt)]
        finished: set[int] = set()
        try:
            for done in write_batch(model, [jobs[n] for n in batch], ends):
                finished |= {batch[place] for place in done}
                yield {batch[place]: reply for place, reply in done.items()}
        except RuntimeError as error:
            if not memory.is_out_of_memory(error) or size == 1:
                raise
            share /= 2
        waiting[-size:] = [n for n in waiting[-size:] if n not in finished]
