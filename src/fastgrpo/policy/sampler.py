"""Sampling groups of responses from a batch that refills as they end."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastgrpo.data import Question
from fastgrpo.errors import UserError, within_memory
from fastgrpo.policy import plain
from fastgrpo.policy.copies import decoding_copy, frozen_copy
from fastgrpo.policy.graphs import Replayed, can_replay
from fastgrpo.policy.head import Distribution
from fastgrpo.policy.model import Policy, run_layers
from fastgrpo.policy.pages import Decode, Pool, Prefill, Span
from fastgrpo.policy.prompts import Prompt, Prompter
from fastgrpo.settings import SamplingSettings

PREFILL_TOKENS = 512  # prompts are read together until they reach this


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

    def end(self, prompter: Prompter) -> None:
        self.ended, self.truncated = True, self.tokens[-1] not in prompter.stop_tokens
        self.text = prompter.response_text(self.tokens)


@dataclass(frozen=True, eq=False)
class Draft:
    """The responses to one request."""

    index: int  # of the request
    prompt: Prompt
    samples: list[Sample]


Writing = tuple[Sample, np.random.Generator]  # a response under way


@dataclass(frozen=True, eq=False)
class _Arrival:
    draft: Draft
    seed: tuple[int, ...]
    features: Tensor | None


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
    with within_memory("sampling"):
        yield from (_sample_in_pages if policy.packs else _sample_plainly)(policy, requests, settings)


def _sample_in_pages(policy: Policy, requests: Iterable[Request], settings: SamplingSettings) -> Iterator[Draft]:
    batch = _Batch(policy, settings)
    capacity = max(settings.sample_batch or policy.hardware.sample_batch, settings.rollouts)
    waiting = enumerate(requests)
    while True:
        if arrivals := batch.prepare(islice(waiting, (capacity - len(batch.slots)) // settings.rollouts)):
            yield from batch.admit(arrivals)
        elif batch.slots:
            yield from batch.step()
        else:
            return


def _sample_plainly(policy: Policy, requests: Iterable[Request], settings: SamplingSettings) -> Iterator[Draft]:
    """A group at a time, through `generate`, with the tokens drawn by us."""
    model, distribution = frozen_copy(policy.model, policy.hardware), policy.distribution(settings)

    def choose(group: Sequence[Writing], logits: Tensor) -> Tensor:
        rows = [row for row, (sample, _) in enumerate(group) if not sample.ended]
        _extend([group[row] for row in rows], logits[rows], distribution, policy.prompter, settings)
        return torch.tensor([sample.tokens[-1] for sample, _ in group], device=logits.device)

    for index, request in enumerate(requests):
        group = [(Sample(), np.random.default_rng((*request.seed, n))) for n in range(settings.rollouts)]
        with policy.hardware.autocast():
            limits = (len(group), settings.max_new_tokens, distribution.stop_tokens)
            plain.generate(model, policy.inputs(request.question), partial(choose, group), *limits)
        yield Draft(index, policy.prompt(request.question), [sample for sample, _ in group])


def _extend(
    under_way: Sequence[Writing],
    logits: Tensor,
    distribution: Distribution,
    prompter: Prompter,
    settings: SamplingSettings,
) -> None:
    """Give each response its next token."""
    offsets = torch.tensor([len(sample.tokens) for sample, _ in under_way], device=logits.device)
    uniforms = torch.tensor([1 - rng.random() for _, rng in under_way], device=logits.device)
    tokens, log_probs = distribution.draw(logits, offsets, uniforms)
    if log_probs.isnan().any():
        raise UserError("The model's outputs are not numbers. If it was just trained, use a lower --lr.")
    for (sample, _), token, log_prob in zip(under_way, tokens.tolist(), log_probs.tolist(), strict=True):
        sample.tokens.append(token)
        sample.log_probs.append(log_prob)
        if token in distribution.stop_tokens or len(sample.tokens) == settings.max_new_tokens:
            sample.end(prompter)


def _logits(model: Any, ids: Tensor, positions: Tensor, layout: Decode) -> Tensor:
    logits: Tensor = model.lm_head(run_layers(model, ids, positions, layout))
    return logits


class _Batch:
    def __init__(self, policy: Policy, settings: SamplingSettings) -> None:
        self.policy, self.settings, self.device = policy, settings, policy.hardware.device
        config = policy.model.config.get_text_config()
        graphs = settings.cuda_graphs and can_replay(config, self.device)
        self.model = decoding_copy(policy.model, policy.hardware)
        self.distribution = policy.distribution(settings)
        self.prompts, self.responses = (Pool(config, policy.hardware, padded=graphs) for _ in range(2))
        self.decode = Replayed(partial(_logits, self.model)) if graphs else partial(_logits, self.model)
        self.slots: list[_Slot] = []

    def prepare(self, requests: Iterable[tuple[int, Request]]) -> list[_Arrival]:
        """As many of the requests as make one pass."""
        arrivals, tokens = [], 0
        for index, request in requests:
            prompt = self.policy.prompt(request.question)
            draft = Draft(index, prompt, [Sample() for _ in range(self.settings.rollouts)])
            arrivals.append(_Arrival(draft, request.seed, self.policy.features([prompt])))
            if (tokens := tokens + len(prompt.ids)) >= PREFILL_TOKENS:
                break
        return arrivals

    @torch.inference_mode()
    def admit(self, arrivals: Sequence[_Arrival]) -> list[Draft]:
        """Read each prompt once, and draw the first token of all its responses from that one pass."""
        prompts, spans = [each.draft.prompt for each in arrivals], [Span() for _ in arrivals]
        lengths, features = [len(p.ids) for p in prompts], [e.features for e in arrivals if e.features is not None]
        hidden = run_layers(
            self.model,
            torch.cat([prompt.ids for prompt in prompts]).to(self.device),
            torch.cat([prompt.positions for prompt in prompts], -1).to(self.device),
            Prefill(self.prompts, spans, lengths),
            torch.cat(features, 1) if features else None,
        )
        slots = [
            _Slot(each.draft, sample, np.random.default_rng((*each.seed, number)), prompt.next_position, span)
            for each, prompt, span in zip(arrivals, prompts, spans, strict=True)
            for number, sample in enumerate(each.draft.samples)
        ]
        self.slots += slots
        logits = self.model.lm_head(hidden[torch.tensor(lengths).cumsum(0) - 1])
        return self._advance(slots, logits.repeat_interleave(self.settings.rollouts, 0))

    @torch.inference_mode()
    def step(self) -> list[Draft]:
        slots = self.slots
        ids = torch.tensor([slot.sample.tokens[-1] for slot in slots], device=self.device)
        positions = torch.tensor([slot.first_position + slot.span.length for slot in slots], device=self.device)
        layout = Decode(
            self.prompts, [slot.prompt_span for slot in slots], self.responses, [slot.span for slot in slots]
        )
        return self._advance(slots, self.decode(ids[layout.rows], positions[layout.rows], layout)[: len(slots)])

    def _advance(self, slots: Sequence[_Slot], logits: Tensor) -> list[Draft]:
        """Give each slot its next token. Returns the groups that this completes."""
        under_way = [(slot.sample, slot.rng) for slot in slots]
        _extend(under_way, logits, self.distribution, self.policy.prompter, self.settings)
        ended = [slot for slot in slots if slot.sample.ended]
        for slot in ended:
            self.responses.release(slot.span)
        completed = {slot.draft: slot.prompt_span for slot in ended if all(s.ended for s in slot.draft.samples)}
        for span in completed.values():
            self.prompts.release(span)
        self.slots = [slot for slot in self.slots if not slot.sample.ended]
        return list(completed)
