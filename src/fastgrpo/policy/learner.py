"""A policy that learns: which weights train, their optimiser, and the reference they started from."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from fastgrpo.policy.copies import frozen_copy, narrow_frozen_matrices
from fastgrpo.policy.head import Distribution
from fastgrpo.policy.loading import export
from fastgrpo.policy.model import Policy, feature_cache
from fastgrpo.policy.packing import Completion, micro_batches
from fastgrpo.settings import TuningSettings


class Learner:
    def __init__(self, policy: Policy, settings: TuningSettings, needs_reference: bool = False) -> None:
        if settings.train_vision:
            policy = replace(policy, feature_cache=feature_cache(0))
        self.policy, self.settings = policy, settings
        model = policy.model
        trained = [model.get_decoder()]
        if settings.train_vision:
            trained += [model.model.get_submodule(name) for name in policy.family.vision_modules]
        self._adapter = _add_lora(model, trained, settings) if settings.lora_rank else None
        if not self._adapter:
            nn.ModuleList([*trained, model.lm_head]).requires_grad_(True)
        narrow_frozen_matrices(model, policy.hardware)
        self._reference = policy  # with LoRA, the reference is this with the adapter off
        if needs_reference and not self._adapter:
            self._reference = replace(policy, model=frozen_copy(model, policy.hardware))
        if settings.gradient_checkpointing:
            model.activation_checkpointing_enable({"use_reentrant": False})
            model.disable_input_require_grads()
        self.weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        for weight in self.weights.values():
            weight.grad = torch.zeros_like(weight)  # made once: amid activations they would fragment the heap
        self.optimizer = torch.optim.AdamW(
            self.weights.values(), settings.lr, weight_decay=settings.weight_decay, fused=True
        )

    def micro_batches(self, completions: Sequence[Completion]) -> Iterator[slice]:
        budget = self.settings.micro_batch_tokens or self.policy.hardware.micro_batch_tokens
        return micro_batches(completions, budget)

    def log_probs(self, completions: Sequence[Completion], distribution: Distribution) -> Tensor:
        self._checkpoint_layers(self.settings.gradient_checkpointing)
        log_probs = self.policy.log_probs(completions, distribution)
        self._checkpoint_layers(False)
        return log_probs

    @torch.no_grad()
    def reference_log_probs(self, completions: Sequence[Completion], distribution: Distribution) -> Tensor:
        with self._adapter.disable_adapter() if self._adapter else nullcontext():
            return self._reference.log_probs(completions, distribution)

    def apply_gradient(self, lr_scale: float = 1.0) -> float | None:
        """Take a step and return the gradient's norm, or leave the weights alone if that is not finite."""
        norm = nn.utils.clip_grad_norm_(self.weights.values(), self.settings.max_grad_norm)
        if norm.isfinite():
            self.optimizer.param_groups[0]["lr"] = self.settings.lr * lr_scale
            self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=False)
        return norm.item() if norm.isfinite() else None

    def state(self) -> dict[str, Any]:
        weights = {name: weight.detach() for name, weight in self.weights.items()}
        return {"weights": weights, "optimizer": self.optimizer.state_dict()}

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(state["weights"][name])
        self.optimizer.load_state_dict(state["optimizer"])

    def export(self, folder: Path) -> None:
        """Write a plain model. This merges any adapter, so it is the last thing a learner does."""
        self.optimizer.zero_grad()
        self.optimizer.state.clear()
        self._reference = self.policy
        self.policy.model.float().requires_grad_(False)
        if self._adapter:
            self._adapter.merge_and_unload()
        export(self.policy, folder)

    def _checkpoint_layers(self, on: bool) -> None:
        # Layers checkpoint only in training mode. Setting their own flag alone keeps dropout off below them.
        for module in self.policy.model.modules():
            if isinstance(module, GradientCheckpointingLayer):
                module.training = on


def _add_lora(model: Any, trained: Sequence[nn.Module], settings: TuningSettings) -> Any:
    from peft import LoraConfig, get_peft_model

    linears = {module for part in trained for module in part.modules() if isinstance(module, nn.Linear)}
    names = [name for name, module in model.named_modules() if module in linears]
    config = LoraConfig(r=settings.lora_rank, lora_alpha=2 * settings.lora_rank, target_modules=names)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        return get_peft_model(model, config).eval()
