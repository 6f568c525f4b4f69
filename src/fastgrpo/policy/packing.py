"""The layout for scoring: `[prompt, response 1, ..., response G]` for several groups in one row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from fastgrpo.policy.attention import Layout, attend_block
from fastgrpo.policy.hardware import Hardware
from fastgrpo.policy.prompts import Prompt
from fastgrpo.policy.stems import Branches, Stem

BLOCK_TOKENS = 128  # short responses share an attention call; a long one takes several, to skip what is masked
Shape = tuple[int, list[int]]  # the tokens of a prompt, and of each of its responses


@dataclass(frozen=True)
class Completion:
    """A response to score. Neighbours with the same prompt object share one copy of it."""

    prompt: Prompt
    tokens: Sequence[int]
    sampled_log_probs: Sequence[float] = field(default=(), compare=False)


def micro_batches(completions: Sequence[Completion], budget: int) -> Iterator[slice]:
    """Runs of about `budget` tokens at most. A group is divided only if it cannot fit whole, and then stands alone."""
    start = end = used = 0
    for prompt, responses in _by_prompt(completions):
        prompt_length = len(prompt.ids)
        # However long the prompt, the copies that sharded passes make should not be most of the work.
        room = max(budget - prompt_length, prompt_length)
        runs = list(_runs([len(tokens) - 1 for tokens in responses], room))
        for lengths in runs:
            size = prompt_length + sum(lengths) if len(runs) == 1 else budget
            if used and used + size > budget:
                yield slice(start, end)
                start, used = end, 0
            end, used = end + len(lengths), used + size
    if used:
        yield slice(start, end)


def deal(completions: Sequence[Completion], budget: int | None, hands: int) -> list[list[list[int]]]:
    """For each rank, its micro-batches of indices: whole groups, about equal in tokens. No budget is one at a time."""
    groups = [list(group) for _, group in groupby(range(len(completions)), lambda n: completions[n].prompt)]
    sizes = [len(completions[g[0]].prompt.ids) + sum(len(completions[n].tokens) for n in g) for g in groups]
    loads, owners = [0] * hands, {}
    for group in sorted(range(len(groups)), key=lambda group: -sizes[group]):
        owners[group] = loads.index(min(loads))
        loads[owners[group]] += sizes[group]
    dealt = [[n for group, own in enumerate(groups) if owners[group] == hand for n in own] for hand in range(hands)]
    if not budget:
        return [[[n] for n in own] for own in dealt]
    return [[own[part] for part in micro_batches([completions[n] for n in own], budget)] for own in dealt]


class Pack:
    """One row of tokens, in which each response sees its prompt and itself.

    A `stem` is the one prompt of them all, already read. The row then leaves it out, and its last state is place -1.
    """

    def __init__(self, completions: Sequence[Completion], hardware: Hardware, stem: Stem | None = None) -> None:
        self.prompts: list[Prompt] = []
        shapes, device, cursor = [], hardware.device, 0
        ids, positions, predictors = [], [], []
        for prompt, responses in _by_prompt(completions):
            if not stem:
                self.prompts.append(prompt)
                ids.append(prompt.ids)
                positions.append(prompt.positions)
                cursor += len(prompt.ids)
            prompt_end = cursor
            for tokens in responses:
                fed = len(tokens) - 1  # the last token predicts nothing
                ids.append(torch.tensor(tokens[:fed], dtype=torch.long))
                steps = prompt.next_position + torch.arange(fed)
                positions.append(steps.expand(*prompt.positions.shape[:-1], fed))
                predictors += [prompt_end - 1, *range(cursor, cursor + fed)]
                cursor += fed
            shapes.append((len(prompt.ids), [len(tokens) - 1 for tokens in responses if len(tokens) > 1]))
        layout = (Sequences if hardware.has_flash_attention else Blocks)(shapes, device, prompts_ask=not stem)
        self.layout: Layout = Branches(stem, layout) if stem else layout
        self.ids, self.positions = torch.cat(ids).to(device), torch.cat(positions, -1).to(device)
        # For each response token in order: the place that predicts it, its id, and its index.
        self.predictors = torch.tensor(predictors, device=device)
        self.targets = torch.tensor([token for c in completions for token in c.tokens], device=device)
        self.offsets = torch.cat([torch.arange(len(c.tokens)) for c in completions]).to(device)


class Blocks:
    """A pack's attention as one SDPA call for each prompt, and one or more for each run of responses."""

    def __init__(self, shapes: Sequence[Shape], device: torch.device, prompts_ask: bool) -> None:
        """Unless `prompts_ask`, prompts have keys and values but no queries."""
        self._queries: list[int] = []
        self._keys: list[int] = []
        self._masks: list[list[Tensor]] = []  # for each block of the row; a prompt has none
        for prompt, responses in shapes:
            self._queries.append(prompt * prompts_ask)
            self._keys.append(prompt)
            self._masks.append([])
            for run in _runs(responses, BLOCK_TOKENS):
                self._queries.append(sum(run))
                self._keys.append(sum(run))
                self._masks.append([mask.to(device) for mask in _masks(prompt, run)])

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        blocks = (states.to(value.dtype).split(self._keys) for states in (key, value))
        outputs = []
        for masks, q, k, v in zip(self._masks, query.to(value.dtype).split(self._queries), *blocks, strict=True):
            if not masks:
                prompt_k, prompt_v = k, v
                outputs += [attend_block(q, k, v, None, scale)] if len(q) else []
                continue
            k, v = torch.cat([prompt_k, k]), torch.cat([prompt_v, v])
            for part, mask in zip(q.split(BLOCK_TOKENS), masks, strict=True):
                outputs.append(attend_block(part, k[: mask.shape[1]], v[: mask.shape[1]], mask, scale))
        return torch.cat(outputs)


class Sequences:
    """A pack's attention as one call of flash attention, whose causal mask is aligned to the last key.

    A response's keys are its prompt's and then its own, so only keys and values are repeated.
    """

    def __init__(self, shapes: Sequence[Shape], device: torch.device, prompts_ask: bool) -> None:
        queries, keys, cursor = [], [], 0
        for length, responses in shapes:
            prompt = torch.arange(cursor, cursor := cursor + length)
            queries += [length] * prompts_ask + responses
            keys += [prompt] * prompts_ask
            for count in responses:
                keys.append(torch.cat([prompt, torch.arange(cursor, cursor := cursor + count)]))
        counts = (queries, [len(places) for places in keys])
        self._places, self._longest = torch.cat(keys).to(device), [max(each) for each in counts]
        self._starts = [torch.tensor([0, *accumulate(each)], dtype=torch.int32, device=device) for each in counts]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        from torch.nn.attention import varlen

        key, value = (states.index_select(0, self._places).to(value.dtype) for states in (key, value))
        sizes: list[Any] = [*self._starts, *self._longest]
        output: Any = varlen.varlen_attn(
            query.to(value.dtype).contiguous(), key, value, *sizes, scale=scale, window_size=(-1, 0), enable_gqa=True
        )
        return cast(Tensor, output)


def _masks(prompt: int, run: list[int]) -> Iterator[Tensor]:
    """For each part of a run's queries, what is added to its scores with the keys up to its own last."""
    owner = torch.repeat_interleave(torch.tensor(run))
    for places in torch.arange(len(owner)).split(BLOCK_TOKENS):
        earlier = torch.arange(int(places[-1]) + 1)
        sees = (owner[places, None] == owner[earlier]) & (places[:, None] >= earlier)
        yield pad(torch.where(sees, 0.0, -torch.inf), (prompt, 0))


def _by_prompt(completions: Sequence[Completion]) -> Iterator[tuple[Prompt, list[Sequence[int]]]]:
    for prompt, group in groupby(completions, lambda completion: completion.prompt):
        yield prompt, [completion.tokens for completion in group]


def _runs(lengths: Sequence[int], limit: int) -> Iterator[list[int]]:
    """Consecutive lengths that add up to `limit` at most; a longer one stands alone, but for zeros."""
    run: list[int] = []
    for length in lengths:
        if length and any(run) and sum(run) + length > limit:
            yield run
            run = []
        run.append(length)
    if run:
        yield run
