"""How weights are stored: frozen ones, the reference's, and a copy arranged for fast products."""

import math
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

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
        self.packed = hardware.packs_weights
        self.few_rows = hardware.sample_batch if hardware.on_cpu and torch.backends.mkl.is_available() else 0
        if self.packed:  # at a few dozen rows, oneDNN otherwise spends as long reordering the weight as multiplying
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, hardware.sample_batch)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if self.packed:
            y: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, self.weight, self.bias, "none", [], "")
            return y
        if x.dim() > 2 or (rows := len(x)) > self.few_rows:
            return nn.functional.linear(x, self.weight, self.bias)
        # MKL reads a weight on the left as it lies, a block to a thread, and takes the columns fastest by eights.
        columns = (pad(x, (0, 0, 0, -rows % 8)) if rows > 8 and rows % 8 else x).T
        blocks = self.weight.view(math.gcd(len(self.weight), torch.get_num_threads()), -1, len(columns))
        y = torch.bmm(blocks, columns.expand(len(blocks), -1, -1)).flatten(0, 1).T[:rows]
        return y if self.bias is None else y.add_(self.bias)
