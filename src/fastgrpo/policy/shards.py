"""A model divided among ranks by FSDP2."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from transformers.modeling_layers import GradientCheckpointingLayer

from fastgrpo import ranks
from fastgrpo.policy.copies import frozen_dtypes, language_weights, refilled, storage_dtypes
from fastgrpo.policy.hardware import Hardware


class Root(nn.Module):
    """Runs work on a model. The weights outside its layers, the head among them, are whole meanwhile."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[[], Tensor]) -> Tensor:
        return work()


class Shards:
    """Takes over a model that has its weights on the first rank's host, and none on the others."""

    def __init__(self, model: Any, hardware: Hardware, with_reference: bool) -> None:
        self._outline, self._hardware = model, hardware
        backend = "gloo" if hardware.on_cpu else "nccl"
        self._group = ranks.group().new_group(backend=backend, timeout=timedelta(minutes=30))
        self._mesh = DeviceMesh.from_group(self._group, hardware.device.type)
        self._dtypes = ranks.lead(lambda: storage_dtypes(model, hardware))

        # A frozen vision encoder is whole on every rank, so that each can encode its own images when it likes.
        language = language_weights(model)
        vision = {name: weight for name, weight in model.named_parameters() if weight not in language}
        self._whole = set() if any(weight.requires_grad for weight in vision.values()) else set(vision.values())
        for name, weight in vision.items():
            if weight in self._whole:
                _swap(weight, self._broadcast(weight, self._dtypes[name]), False)
        for buffer in model.buffers():
            buffer.data = self._broadcast(buffer, buffer.dtype)

        self.policy = self._shard(self._dtypes, frozen=False)
        self.reference = self._shard(frozen_dtypes(model, hardware), frozen=True) if with_reference else self.policy
        for weight in set(model.parameters()) - self._whole:
            _swap(weight, torch.empty_like(weight, device="meta"), False)

    def gathered(self, device: torch.device, dtypes: Mapping[str, torch.dtype]) -> Any:
        """A whole, frozen copy of the policy as it is now. Every rank must ask, if only for the meta device."""
        shards = dict(self.policy.model.named_parameters())

        def fill(name: str, weight: Tensor) -> Tensor:
            if weight in self._whole:
                return weight.detach().to(device, dtypes[name])
            whole: Tensor = shards[name].detach().to(dtypes[name]).full_tensor()
            return whole.to(device)

        return refilled(self._outline, fill)

    def _shard(self, dtypes: Mapping[str, torch.dtype], frozen: bool) -> Root:
        """A layer at a time, so that no device ever holds the whole."""
        source = dict(self._outline.named_parameters())
        root = Root(refilled(self._outline, lambda _, w: w if w in self._whole else w.detach().to("meta")))
        names = {weight: name for name, weight in root.model.named_parameters()}
        layers = [m for m in root.model.get_decoder().modules() if isinstance(m, GradientCheckpointingLayer)]
        for unit in (*layers, root):
            for weight in unit.parameters():
                if weight.is_meta:
                    original = source[names[weight]]
                    filling = self._broadcast(original, dtypes[names[weight]])
                    _swap(weight, filling, original.requires_grad and not frozen)
            sharded = fully_shard(unit, mesh=self._mesh, reshard_after_forward=True, ignored_params=self._whole)
        sharded.set_reduce_scatter_unused_params(True)  # a rank may see no image
        return root

    def _broadcast(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        filled = torch.empty(tensor.shape, dtype=dtype, device=self._hardware.device)
        if ranks.RANK == 0:
            filled.copy_(tensor.detach())
        ranks.group().broadcast(filled, 0, self._group)
        return filled


def _swap(weight: Tensor, content: Tensor, trains: bool) -> None:
    """In place, so that tied weights stay tied."""
    torch.utils.swap_tensors(weight, nn.Parameter(content, requires_grad=trains))
