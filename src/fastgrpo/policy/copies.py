"""How weights are stored: frozen ones, the reference's, and a copy arranged for decoding."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from fastgrpo.policy.hardware import Hardware


def frozen_copy(model: Any, hardware: Hardware) -> Any:
    """The model as it is now. Frozen weights are shared; matrices are kept as autocast would round them."""
    matrices, memo = set(_matrices(model)), _shared(model)
    for weight in model.parameters():
        if weight.requires_grad:
            dtype = hardware.dtype if weight in matrices else weight.dtype
            memo[id(weight)] = nn.Parameter(weight.detach().to(dtype, copy=True), requires_grad=False)
    return deepcopy(model, memo)


def decoding_copy(model: Any, hardware: Hardware) -> Any:
    """The model with its language matrices cast and laid out once, not at every token. Stale after an update."""
    memo = _shared(model)
    for name, module in [*model.get_decoder().named_modules(), ("head", model.get_output_embeddings())]:
        if isinstance(module, nn.Linear) and "lora_" not in name:
            memo[id(module)] = _PackedLinear(module, hardware)
    return deepcopy(model, memo)


def narrow_frozen_matrices(model: Any, hardware: Hardware) -> None:
    """Store frozen matrices in the precision of their products, wherever that loses not one bit."""
    for weight in _matrices(model):
        if not weight.requires_grad and torch.equal(narrow := weight.to(hardware.dtype), weight):
            weight.data = narrow


def _matrices(model: Any) -> list[Tensor]:
    """The weights that only ever meet autocast. A head tied to the embeddings is not one."""
    linears = (module for module in model.modules() if isinstance(module, nn.Linear))
    return [linear.weight for linear in linears if linear.weight is not model.get_input_embeddings().weight]


def _shared(model: Any) -> dict[int, Any]:
    """A `deepcopy` memo under which only the modules themselves are new."""
    configs = [module.config for module in model.modules() if hasattr(module, "config")]
    return {id(item): item for item in (*model.parameters(), *model.buffers(), *configs)}


class _PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear, hardware: Hardware) -> None:
        super().__init__()
        self.dtype = hardware.dtype
        self.weight = linear.weight.detach().to(self.dtype)
        self.bias = None if linear.bias is None else linear.bias.detach().to(self.dtype)
        # At a few dozen rows, oneDNN otherwise spends as long reordering the weight as multiplying by it.
        self.packed = hardware.on_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        if self.packed:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, hardware.sample_batch)

    def forward(self, x: Tensor) -> Tensor:
        if not self.packed:
            return nn.functional.linear(x.to(self.dtype), self.weight, self.bias)
        y: Tensor = torch.ops.mkldnn._linear_pointwise.default(x.to(self.dtype), self.weight, self.bias, "none", [], "")
        return y
