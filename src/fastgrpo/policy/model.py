"""A model with all that is needed to prompt it and to score its responses."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor

from fastgrpo.data import Question
from fastgrpo.policy.attention import Layout
from fastgrpo.policy.families import Family
from fastgrpo.policy.hardware import Hardware
from fastgrpo.policy.head import Distribution
from fastgrpo.policy.packing import Completion, Pack
from fastgrpo.policy.prompts import Prompt, Prompter
from fastgrpo.settings import SamplingSettings


@dataclass(frozen=True)
class Policy:
    model: Any  # transformers' own class, with fp32 weights, never in training mode: there is no dropout
    family: Family
    prompter: Prompter
    hardware: Hardware
    feature_cache: LRUCache[tuple[str, ...], Tensor]  # by the images' content

    def prompt(self, question: Question) -> Prompt:
        inputs = self.prompter.inputs(question)
        return Prompt(question, inputs["input_ids"][0], self.family.positions(self.model.model, inputs))

    def distribution(self, settings: SamplingSettings | None = None) -> Distribution:
        shaping = (settings.temperature, settings.min_new_tokens) if settings else ()
        return Distribution(self.prompter.banned_tokens, self.prompter.stop_tokens, *shaping)

    def features(self, prompts: Sequence[Prompt]) -> Tensor | None:
        """[levels, image tokens, width] for all the prompts' images, in order."""
        each = [self._features(prompt.question) for prompt in prompts if prompt.question.images]
        return torch.cat(each, 1) if each else None

    def log_probs(self, completions: Sequence[Completion], distribution: Distribution) -> Tensor:
        """[T]: the log-probability of every response token, in order, from one packed pass."""
        pack = Pack(completions, self.hardware.device)
        features = self.features(pack.prompts)
        with self.hardware.autocast():
            hidden = run_layers(self.model, pack.ids, pack.positions, pack, features)
        hidden = hidden[pack.predictors].to(self.hardware.dtype)
        return distribution.log_probs(hidden, self.model.lm_head.weight, pack.targets, pack.offsets)

    def _features(self, question: Question) -> Tensor:
        key, device = tuple(picture.digest for picture in question.images), self.hardware.device
        if key in self.feature_cache:
            return self.feature_cache[key].to(device)
        inputs = {name: tensor.to(device) for name, tensor in self.prompter.inputs(question).items()}
        with self.hardware.autocast():
            features = self.family.features(self.model.model, inputs)
        if features.nbytes <= self.feature_cache.maxsize:
            self.feature_cache[key] = features.cpu()
        return features


def feature_cache(megabytes: int) -> LRUCache[tuple[str, ...], Tensor]:
    return LRUCache(megabytes * 2**20, getsizeof=lambda features: features.nbytes)


def run_layers(model: Any, ids: Tensor, positions: Tensor, layout: Layout, features: Tensor | None = None) -> Tensor:
    """[T] ids -> [T, width] hidden states."""
    encoded = {}
    if features is not None:
        embeddings, *deeper = ([level] for level in features)
        encoded["mm_encoder_outputs"] = {"image": SimpleNamespace(pooler_output=embeddings, deepstack_features=deeper)}
    hidden: Tensor = model.model(
        input_ids=ids[None],
        position_ids=positions.unsqueeze(-2),
        layout=layout,
        use_cache=False,
        **encoded,
    ).last_hidden_state
    return hidden.squeeze(0)
