"""Sampling groups of responses from a batch that refills as they end."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from fastgrpo.data import Question
from fastgrpo.errors import UserError
from fastgrpo.policy.copies import decoding_copy
from fastgrpo.policy.model import Policy, run_layers
from fastgrpo.policy.pages import Decode, Pool, Prefill, Span
from fastgrpo.policy.prompts import Prompt
from fastgrpo.settings import SamplingSettings


@dataclass(frozen=True)
class Request:
    question: Question
    seed: tuple[int, ...]  # decides the samples, whatever else is in the batch


@dataclass(eq=False)
class Sample:
    tokens: list[int] = field(default_factory=list)  # with the stop token, if one came
    log_probs: list[float] = field(default_factory=list)
    text: str = ""  # once it has ended
    ended: bool = False
    truncated: bool = False


@dataclass(frozen=True, eq=False)
class Draft:
    """The responses to one request."""

    index: int  # of the request
    prompt: Prompt
    samples: list[Sample]


@dataclass(frozen=True, eq=False)
class _Slot:
    draft: Draft
    sample: Sample
    rng: np.random.Generator
    first_position: int
    prompt_span: Span
    span: Span = field(default_factory=Span)


@torch.no_grad()
def sample(policy: Policy, requests: Iterable[Request], settings: SamplingSettings) -> Iterator[Draft]:
    """Yield each group as its last response ends. The checkpoint's own sampling settings play no part."""
    batch = _Batch(policy, settings)
    capacity = max(settings.sample_batch or policy.hardware.sample_batch, settings.rollouts)
    for index, request in enumerate(requests):
        while len(batch.slots) + settings.rollouts > capacity:
            yield from batch.step()
        yield from batch.admit(index, request)
    while batch.slots:
        yield from batch.step()


class _Batch:
    def __init__(self, policy: Policy, settings: SamplingSettings) -> None:
        self.policy, self.settings, self.device = policy, settings, policy.hardware.device
        self.model = decoding_copy(policy.model, policy.hardware)
        self.distribution = policy.distribution(settings)
        self.prompts = Pool(policy.model.config.get_text_config(), policy.hardware)
        self.responses = Pool(policy.model.config.get_text_config(), policy.hardware)
        self.slots: list[_Slot] = []

    def admit(self, index: int, request: Request) -> list[Draft]:
        """Read the prompt once, and draw the first token of every response from that one pass."""
        prompt, span = self.policy.prompt(request.question), Span()
        hidden = run_layers(
            self.model,
            prompt.ids.to(self.device),
            prompt.positions.to(self.device),
            Prefill(self.prompts, span, len(prompt.ids)),
            self.policy.features([prompt]),
        )
        draft = Draft(index, prompt, [Sample() for _ in range(self.settings.rollouts)])
        slots = [
            _Slot(draft, sample, np.random.default_rng((*request.seed, number)), prompt.next_position, span)
            for number, sample in enumerate(draft.samples)
        ]
        self.slots += slots
        return self._advance(slots, self.model.lm_head(hidden[-1:]).repeat(len(slots), 1))

    def step(self) -> list[Draft]:
        slots = self.slots
        ids = torch.tensor([slot.sample.tokens[-1] for slot in slots], device=self.device)
        positions = torch.tensor([slot.first_position + slot.span.length for slot in slots], device=self.device)
        layout = Decode(
            self.prompts, [slot.prompt_span for slot in slots], self.responses, [slot.span for slot in slots]
        )
        return self._advance(slots, self.model.lm_head(run_layers(self.model, ids, positions, layout)))

    def _advance(self, slots: Sequence[_Slot], logits: Tensor) -> list[Draft]:
        """Give each slot its next token. Returns the groups that this completes."""
        offsets = torch.tensor([len(slot.sample.tokens) for slot in slots], device=self.device)
        uniforms = torch.tensor([1 - slot.rng.random() for slot in slots], device=self.device)
        tokens, log_probs = self.distribution.draw(logits, offsets, uniforms)
        if log_probs.isnan().any():
            raise UserError("The model's outputs are not numbers. If it was just trained, use a lower --lr.")
        completed = []
        for slot, token, log_prob in zip(slots, tokens.tolist(), log_probs.tolist(), strict=True):
            slot.sample.tokens.append(token)
            slot.sample.log_probs.append(log_prob)
            stopped = token in self.distribution.stop_tokens
            if stopped or len(slot.sample.tokens) == self.settings.max_new_tokens:
                slot.sample.ended, slot.sample.truncated = True, not stopped
                slot.sample.text = self.policy.prompter.response_text(slot.sample.tokens)
                self.responses.release(slot.span)
                if all(sample.ended for sample in slot.draft.samples):
                    self.prompts.release(slot.prompt_span)
                    completed.append(slot.draft)
        self.slots = [slot for slot in self.slots if not slot.sample.ended]
        return completed
