"""A model with all that is needed to prompt it and to score its responses."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor

from fastgrpo import ranks
from fastgrpo.data import Question
from fastgrpo.policy import plain
from fastgrpo.policy.attention import Layout
from fastgrpo.policy.families import can_pack, family_of
from fastgrpo.policy.hardware import Hardware
from fastgrpo.policy.head import Distribution
from fastgrpo.policy.packing import Completion, Pack
from fastgrpo.policy.prompts import Prompt, Prompter
from fastgrpo.policy.stems import Stem
from fastgrpo.settings import SamplingSettings


@dataclass(frozen=True)
class Policy:
    model: Any  # transformers' own class, never in training mode: there is no dropout
    prompter: Prompter
    hardware: Hardware
    feature_cache: LRUCache[tuple[str, ...], Tensor]  # by the images' content
    prompt_cache: LRUCache[object, tuple[Tensor, Tensor]] = field(default_factory=lambda: LRUCache(4096))

    @cached_property
    def packs(self) -> bool:
        return can_pack(self.model.config)

    def prompt(self, question: Question) -> Prompt:
        # Tokens depend on the images' sizes alone, so with cached features an image need not even be decoded.
        key = (question.prompt(), *(picture.size for picture in question.images))
        if key not in self.prompt_cache:
            inputs = self.prompter.inputs(question)
            positions = family_of(self.model.config).positions(self.model.base_model, inputs)
            self.prompt_cache[key] = inputs["input_ids"][0], positions
        return Prompt(question, *self.prompt_cache[key])

    def prompts(self, questions: Sequence[Question]) -> list[Prompt]:
        """For all the ranks, each of which processes its share."""
        made = ranks.unite([(prompt.ids, prompt.positions) for prompt in map(self.prompt, ranks.share(questions))])
        return [Prompt(question, *tensors) for question, tensors in zip(questions, made, strict=True)]

    def inputs(self, question: Question) -> dict[str, Tensor]:
        return {name: tensor.to(self.hardware.device) for name, tensor in self.prompter.inputs(question).items()}

    def distribution(self, settings: SamplingSettings | None = None) -> Distribution:
        shaping = (settings.temperature, settings.min_new_tokens) if settings else ()
        return Distribution(self.prompter.banned_tokens, self.prompter.stop_tokens, *shaping)

    def features(self, prompts: Sequence[Prompt]) -> Tensor | None:
        """[levels, image tokens, width] for all the prompts' images, in order."""
        each = [self._features(prompt.question) for prompt in prompts if prompt.question.images]
        return torch.cat(each, 1) if each else None

    def stem(self, prompt: Prompt) -> Stem:
        ids, positions = (each.to(self.hardware.device) for each in (prompt.ids, prompt.positions))
        with self.hardware.autocast():
            return Stem(lambda layout: run_layers(self.model, ids, positions, layout, self.features([prompt])))

    def log_probs(
        self, completions: Sequence[Completion], distribution: Distribution, stem: Stem | None = None
    ) -> Tensor:
        """[T]: the log-probability of every response token, in order, from one packed pass."""
        if not self.packs:
            with self.hardware.autocast():
                each = ((self.inputs(completion.prompt.question), completion.tokens) for completion in completions)
                return torch.cat([plain.log_probs(self.model, *pair, distribution) for pair in each])
        pack = Pack(completions, self.hardware, stem)
        features = self.features(pack.prompts)
        with self.hardware.autocast():
            hidden = run_layers(self.model, pack.ids, pack.positions, pack.layout, features)
        hidden = (torch.cat([hidden, stem.hidden]) if stem else hidden)[pack.predictors].to(self.hardware.dtype)
        return distribution.log_probs(hidden, self.model.lm_head.weight, pack.targets, pack.offsets)

    def _features(self, question: Question) -> Tensor:
        key, device = tuple(picture.digest for picture in question.images), self.hardware.device
        if key in self.feature_cache:
            return self.feature_cache[key].to(device)
        with self.hardware.autocast():
            features = family_of(self.model.config).features(self.model.model, self.inputs(question))
        if features.nbytes <= self.feature_cache.maxsize:
            self.feature_cache[key] = features.cpu()
        return features


def feature_cache(megabytes: int) -> LRUCache[tuple[str, ...], Tensor]:
    return LRUCache(megabytes * 2**20, getsizeof=lambda features: features.nbytes)


def run_layers(model: Any, ids: Tensor, positions: Tensor, layout: Layout, features: Tensor | None = None) -> Tensor:
    """[T] ids -> [T, width] hidden states."""
    encoded = {}
    if features is not None:
        encoded["mm_encoder_outputs"] = {"image": family_of(model.config).encoder_output(features)}
    hidden: Tensor = model.model(
        input_ids=ids[None],
        position_ids=positions.unsqueeze(-2),
        layout=layout,
        use_cache=False,
        **encoded,
    ).last_hidden_state
    return hidden.squeeze(0)
