"""A policy that learns: which weights train, their optimiser, and the reference they started from."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from fastgrpo import ranks
from fastgrpo.policy import adapters
from fastgrpo.policy.copies import frozen_copy, frozen_dtypes, language_weights, place, refilled
from fastgrpo.policy.head import Distribution
from fastgrpo.policy.heap import keep_freed_memory
from fastgrpo.policy.loading import exporting
from fastgrpo.policy.model import Policy, feature_cache
from fastgrpo.policy.packing import Completion, deal
from fastgrpo.policy.stems import Stem
from fastgrpo.settings import TuningSettings


def choose_trainable(model: Any, settings: TuningSettings) -> None:
    if settings.lora_rank:
        adapters.add_lora(model, settings)
    else:
        for weight in model.parameters() if settings.train_vision else language_weights(model):
            weight.requires_grad_(True)


@dataclass(frozen=True)
class MicroBatch:
    indices: list[int]
    completions: Sequence[Completion]
    counts: bool = True  # or only keeps step with other ranks
    stems: dict[bool, Stem] | None = None  # shared by the parts of a divided group: the policy's, and the reference's
    ends_group: bool = True


class Learner:
    """Under torchrun, the weights are sharded, and every rank must make the same calls."""

    def __init__(self, policy: Policy, settings: TuningSettings, needs_reference: bool = False) -> None:
        if settings.train_vision:
            policy = replace(policy, feature_cache=feature_cache(0))
        model, hardware, self.settings = policy.model, policy.hardware, settings
        choose_trainable(model, settings)
        if hardware.on_cpu:
            keep_freed_memory()
        if settings.gradient_checkpointing:
            model.activation_checkpointing_enable({"use_reentrant": False})
            model.disable_input_require_grads()
        copied = needs_reference and not settings.lora_rank  # with LoRA, the reference is the adapter switched off
        if ranks.SIZE > 1:
            from fastgrpo.policy.shards import Shards

            self._shards: Shards | None = Shards(model, hardware, copied)
            model, reference = self._shards.policy.model, self._shards.reference.model
        else:
            if settings.four_bit:
                adapters.quantise(model, hardware)
            place(model, hardware)
            # A dense gradient is a new table of zeros at every pass, which takes a CPU as long as several layers.
            model.get_input_embeddings().sparse = hardware.on_cpu
            self._shards, reference = None, frozen_copy(model, hardware) if copied else model
        self.policy, self._reference = replace(policy, model=model), replace(policy, model=reference)
        self.weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.optimizer = torch.optim.AdamW(
            self.weights.values(), settings.lr, weight_decay=settings.weight_decay, fused=True
        )
        # Made now: amid activations they would fragment the heap, and a checkpoint is read into them.
        for weight in self.weights.values():
            weight.grad = torch.zeros_like(weight)
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self.optimizer.state[weight] = {"step": torch.zeros((), device=hardware.device), **moments}

    def sampler(self) -> Policy:
        """The policy, whole on this rank. Shards are gathered here once, not at every token."""
        if not self._shards:
            return self.policy
        hardware = self.policy.hardware
        whole = self._shards.gathered(hardware.device, frozen_dtypes(self.policy.model, hardware))
        return replace(self.policy, model=whole)

    def micro_batches(self, completions: Sequence[Completion]) -> Iterator[MicroBatch]:
        """This rank's passes. Score each and call `backward`, in this order."""
        budget = self.settings.micro_batch_tokens or self.policy.hardware.micro_batch_tokens
        hands = deal(completions, budget if self.policy.packs else None, ranks.SIZE)
        for _, same_prompt in groupby(hands[ranks.RANK], lambda indices: completions[indices[0]].prompt):
            parts = list(same_prompt)
            # Shards need every rank's passes in the same order, so there each part reads the prompt anew.
            stems: dict[bool, Stem] | None = {} if len(parts) > 1 and self.policy.packs and not self._shards else None
            for part in parts:
                yield MicroBatch(part, [completions[n] for n in part], stems=stems, ends_group=part is parts[-1])
        shortest = min(range(len(completions)), key=lambda n: len(completions[n].prompt.ids))
        idle = max(map(len, hands)) - len(hands[ranks.RANK])
        yield from [MicroBatch([shortest], [completions[shortest]], counts=False)] * idle

    def log_probs(self, batch: MicroBatch, distribution: Distribution) -> Tensor:
        self._checkpoint_layers(self.settings.gradient_checkpointing)
        log_probs = self._score(self.policy, batch, distribution)
        self._checkpoint_layers(False)
        return log_probs

    @torch.no_grad()
    def reference_log_probs(self, batch: MicroBatch, distribution: Distribution) -> Tensor:
        with adapters.switched_off(self.policy.model) if self.settings.lora_rank else nullcontext():
            return self._score(self._reference, batch, distribution)

    def backward(self, batch: MicroBatch, loss: Tensor) -> None:
        """Add to the gradient, which is summed over passes and ranks."""
        (loss * ranks.SIZE).backward()  # FSDP takes the mean
        if batch.stems and batch.ends_group:
            batch.stems.pop(True).backward()

    def apply_gradient(self, lr_scale: float = 1.0) -> float | None:
        """Take a step and return the gradient's norm, or leave the weights alone if that is not finite."""
        norm: Any = nn.utils.clip_grad_norm_(self.weights.values(), self.settings.max_grad_norm)
        norm = norm.full_tensor() if self._shards else norm
        if norm.isfinite():
            self.optimizer.param_groups[0]["lr"] = self.settings.lr * lr_scale
            self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=False)
        return float(norm) if norm.isfinite() else None

    def tensors(self) -> dict[str, Tensor]:
        """All that training changes. They are the live ones, so reading a checkpoint into them restores it."""
        return {
            f"{name}/{kind}": tensor.view(1) if kind == "step" else tensor
            for name, weight in self.weights.items()
            for kind, tensor in {"weight": weight.detach(), **self.optimizer.state[weight]}.items()
        }

    def host_copy(self, dtype: torch.dtype) -> Any:
        """The model as it is now, on the first rank's host. It may share weights with the live one."""
        if self._shards:
            dtypes = {name: dtype for name, _ in self.policy.model.named_parameters()}
            dtypes |= dict.fromkeys(self.weights if self.settings.lora_rank else (), torch.float32)
            return self._shards.gathered(torch.device("meta" if ranks.RANK else "cpu"), dtypes)
        return refilled(
            self.policy.model,
            lambda name, w: (
                w.detach().to("cpu", torch.float32 if ".lora_" in name else dtype) if w.is_floating_point() else w
            ),
        )

    def export(self, out: Path, steps: int) -> None:
        """Write `out/model`, and any adapter beside it. This is the last thing that a learner does."""
        self.optimizer.zero_grad()
        self.optimizer.state.clear()
        self._reference = self.policy
        self.policy.model.requires_grad_(False)
        model = self.host_copy(torch.float32)  # bf16 would round most of a short run's updates away

        def write() -> None:
            if self.settings.lora_rank:
                with exporting(out / "adapter", self.policy.prompter, steps) as draft:
                    adapters.save(model, self.settings.model, draft)
                adapters.merge(model, torch.float32)
            with exporting(out / "model", self.policy.prompter, steps) as draft:
                model.save_pretrained(draft)

        ranks.lead(write)

    def _checkpoint_layers(self, on: bool) -> None:
        # Layers checkpoint only in training mode. Setting their own flag alone keeps dropout off below them.
        for module in self.policy.model.modules():
            if isinstance(module, GradientCheckpointingLayer):
                module.training = on

    def _score(self, policy: Policy, batch: MicroBatch, distribution: Distribution) -> Tensor:
        learns, stems = policy is self.policy, batch.stems
        if stems is not None and learns not in stems:
            stems[learns] = policy.stem(batch.completions[0].prompt)
        work = partial(policy.log_probs, batch.completions, distribution, stems[learns] if stems else None)
        if not self._shards:
            return work()
        log_probs: Tensor = (self._shards.policy if learns else self._shards.reference)(work)
        return log_probs
