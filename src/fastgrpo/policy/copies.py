"""How weights are stored: frozen ones, the reference's, and a copy arranged for fast products."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from fastgrpo.policy import adapters
from fastgrpo.policy.hardware import Hardware


def place(model: Any, hardware: Hardware, exact: bool = True) -> None:
    """Move the model to its device, a weight at a time."""
    dtypes = storage_dtypes(model, hardware, exact)
    for name, weight in model.named_parameters():
        if weight.is_floating_point():
            weight.data = weight.data.to(hardware.device, dtypes[name])
    model.to(hardware.device)


def storage_dtypes(model: Any, hardware: Hardware, exact: bool = True) -> dict[str, torch.dtype]:
    """fp32, but for frozen matrices, which products round anyway. If `exact`, only where that loses not one bit."""
    narrow = {
        weight
        for weight in matrices(model)
        if not weight.requires_grad
        and (not exact or weight.dtype == hardware.dtype or torch.equal(weight.to(hardware.dtype), weight))
    }
    return {name: hardware.dtype if weight in narrow else torch.float32 for name, weight in model.named_parameters()}


def frozen_dtypes(model: Any, hardware: Hardware) -> dict[str, torch.dtype]:
    """For a copy that only runs forward: matrices as autocast would round them."""
    narrow = set(matrices(model))
    return {name: hardware.dtype if weight in narrow else torch.float32 for name, weight in model.named_parameters()}


def frozen_copy(model: Any, hardware: Hardware) -> Any:
    """The model as it is now. Frozen weights are shared."""
    dtypes = frozen_dtypes(model, hardware)
    return refilled(model, lambda name, w: w.detach().to(dtypes[name], copy=True) if w.requires_grad else w)


def refilled(model: Any, fill: Callable[[str, Tensor], Tensor]) -> Any:
    """New modules around the weights that `fill(name, weight)` gives. Those that it replaces are frozen."""
    memo = _shared(model)
    for name, weight in model.named_parameters():
        if (filling := fill(name, weight)) is not weight:
            memo[id(weight)] = nn.Parameter(filling, requires_grad=False)
    return deepcopy(model, memo)


def packed_copy(model: Any, hardware: Hardware, modules: Iterable[nn.Module]) -> Any:
    """For the forward pass only, with the linear layers among `modules` in the form that multiplies fastest."""
    packed = {id(module): _PackedLinear(module, hardware) for module in modules if type(module) is nn.Linear}
    return deepcopy(model, _shared(model) | packed)


def decoding_copy(model: Any, hardware: Hardware) -> Any:
    """With its language matrices cast and laid out once, not at every token. Stale after an update."""
    language = [module for name, module in model.get_decoder().named_modules() if "lora_" not in name]
    copy = packed_copy(model, hardware, [*language, model.get_output_embeddings()])
    adapters.freeze(copy.get_decoder(), hardware.dtype)
    return copy


def language_weights(model: Any) -> set[Tensor]:
    """The others lie between pixels and embeddings."""
    return {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}


def matrices(model: Any) -> list[Tensor]:
    """The weights that only ever meet autocast. A head tied to the embeddings is not one."""
    linears = (module for module in model.modules() if type(module) is nn.Linear)
    return [linear.weight for linear in linears if linear.weight is not model.get_input_embeddings().weight]


def _shared(model: Any) -> dict[int, Any]:
    """A `deepcopy` memo under which only the modules themselves are new."""
    held = [getattr(module, name, None) for module in model.modules() for name in ("config", "quant_state")]
    return {id(item): item for item in (*model.parameters(), *model.buffers(), *held)}


class _PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear, hardware: Hardware) -> None:
        super().__init__()
        self.dtype = hardware.dtype
        self.weight = linear.weight.detach().to(self.dtype)
        self.bias = None if linear.bias is None else linear.bias.detach().to(self.dtype)
        # At a few dozen rows, oneDNN otherwise spends as long reordering the weight as multiplying by it.
        on_x86 = hardware.on_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        self.packed = on_x86 and (self.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
        if self.packed:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, hardware.sample_batch)

    def forward(self, x: Tensor) -> Tensor:
        if not self.packed:
            return nn.functional.linear(x.to(self.dtype), self.weight, self.bias)
        y: Tensor = torch.ops.mkldnn._linear_pointwise.default(x.to(self.dtype), self.weight, self.bias, "none", [], "")
        return y
