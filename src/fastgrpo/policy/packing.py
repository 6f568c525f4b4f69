"""The layout for scoring: `[prompt, response 1, ..., response G]` for several groups in one row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from fastgrpo.policy.prompts import Prompt

BLOCK_TOKENS = 128  # short responses share an attention call, up to this many tokens


@dataclass(frozen=True)
class Completion:
    """A response to score. Neighbours with the same prompt object share one copy of it."""

    prompt: Prompt
    tokens: Sequence[int]


def micro_batches(completions: Sequence[Completion], budget: int) -> Iterator[slice]:
    """Runs of about `budget` tokens at most. A group is divided only if it cannot fit whole."""
    start = end = used = 0
    for prompt, responses in _by_prompt(completions):
        prompt_length = len(prompt.ids)
        # However long the prompt, its copies should not be most of the work.
        room = max(budget - prompt_length, prompt_length)
        for lengths in _runs([len(tokens) for tokens in responses], room):
            size = prompt_length + sum(lengths)
            if used and used + size > budget:
                yield slice(start, end)
                start, used = end, 0
            end, used = end + len(lengths), used + size
    if used:
        yield slice(start, end)


class Pack:
    """One row of tokens, in which each response sees its prompt and itself."""

    def __init__(self, completions: Sequence[Completion], device: torch.device) -> None:
        self.prompts: list[Prompt] = []
        self._sizes: list[int] = []
        self._masks: list[Tensor | None] = []  # one for each block of the row; None marks a prompt
        ids, positions, predictors = [], [], []
        for prompt, responses in _by_prompt(completions):
            prompt_end = cursor = sum(self._sizes) + len(prompt.ids)
            ids.append(prompt.ids)
            positions.append(prompt.positions)
            for tokens in responses:
                fed = len(tokens) - 1  # the last token predicts nothing
                ids.append(torch.tensor(tokens[:fed], dtype=torch.long))
                steps = prompt.next_position + torch.arange(fed)
                positions.append(steps.expand(*prompt.positions.shape[:-1], fed))
                predictors += [prompt_end - 1, *range(cursor, cursor + fed)]
                cursor += fed
            self._add_blocks(prompt, [len(tokens) - 1 for tokens in responses if len(tokens) > 1], device)
        self.ids, self.positions = torch.cat(ids).to(device), torch.cat(positions, -1).to(device)
        # For each response token in order: the place that predicts it, its id, and its index.
        self.predictors = torch.tensor(predictors, device=device)
        self.targets = torch.tensor([token for c in completions for token in c.tokens], device=device)
        self.offsets = torch.cat([torch.arange(len(c.tokens)) for c in completions]).to(device)

    def _add_blocks(self, prompt: Prompt, lengths: list[int], device: torch.device) -> None:
        self.prompts.append(prompt)
        self._sizes.append(len(prompt.ids))
        self._masks.append(None)
        for run in _runs(lengths, BLOCK_TOKENS):
            owner = torch.repeat_interleave(torch.tensor(run))
            own_past = (owner[:, None] == owner).tril()
            self._sizes.append(len(owner))
            self._masks.append(torch.cat([own_past.new_ones(len(owner), len(prompt.ids)), own_past], 1).to(device))

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        blocks = (states.to(value.dtype).split(self._sizes) for states in (query, key, value))
        outputs = []
        for mask, q, k, v in zip(self._masks, *blocks, strict=True):
            if mask is None:
                prompt_k, prompt_v = k, v
            else:
                k, v = torch.cat([prompt_k, k]), torch.cat([prompt_v, v])
            outputs.append(attend_block(q, k, v, mask, scale))
        return torch.cat(outputs)


def attend_block(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """Attention over [tokens, heads, D]; causal when there is no mask."""
    q, k, v = (states.transpose(0, 1)[None] for states in (query, key, value))
    output = scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, scale=scale, enable_gqa=True)
    return output.squeeze(0).transpose(0, 1)


def _by_prompt(completions: Sequence[Completion]) -> Iterator[tuple[Prompt, list[Sequence[int]]]]:
    for prompt, group in groupby(completions, lambda completion: completion.prompt):
        yield prompt, [completion.tokens for completion in group]


def _runs(lengths: Sequence[int], limit: int) -> Iterator[list[int]]:
    """Consecutive lengths that add up to `limit` at most; a longer one stands alone."""
    run: list[int] = []
    for length in lengths:
        if run and sum(run) + length > limit:
            yield run
            run = []
        run.append(length)
    if run:
        yield run
