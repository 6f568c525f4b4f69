"""LoRA adapters through peft, and the 4-bit weights that may lie under them."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from fastgrpo.policy.hardware import Hardware
from fastgrpo.settings import TuningSettings

NAME = "default"


def add_lora(model: Any, settings: TuningSettings) -> None:
    from peft import LoraConfig, get_peft_model

    chosen = set((model if settings.train_vision else model.get_decoder()).modules()) - {model.get_output_embeddings()}
    names = [name for name, module in model.named_modules() if module in chosen and type(module) is nn.Linear]
    config = LoraConfig(r=settings.lora_rank, lora_alpha=2 * settings.lora_rank, target_modules=names)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        get_peft_model(model, config).eval()  # changes `model` itself


def quantise(model: Any, hardware: Hardware) -> None:
    """Replace the language model's matrices by NF4 ones on the device, one at a time."""
    from bitsandbytes.nn import Linear4bit, Params4bit

    for layer in _layers(model.get_decoder()).values():
        plain = layer.base_layer
        small = Linear4bit(*plain.weight.shape[::-1], False, hardware.dtype, quant_type="nf4", device="meta")
        small.weight = Params4bit(plain.weight.data, False, quant_type="nf4", module=small).to(hardware.device)
        if plain.bias is not None:  # as its own bias, the layer would round it for good
            small.exact_bias = plain.bias
            small.register_forward_hook(lambda module, _, output: (output + module.exact_bias).to(output.dtype))
        small.support_avx512bf16_for_cpu = False  # it would rearrange the weight into a form with no backward pass
        layer.base_layer = small.eval()


@contextmanager
def switched_off(model: Any) -> Iterator[None]:
    """The model as it started."""
    layers, trainable = _layers(model).values(), [weight for weight in model.parameters() if weight.requires_grad]
    for layer in layers:
        layer.enable_adapters(False)
    for weight in trainable:  # peft has frozen them, and FSDP would remember that
        weight.requires_grad_(True)
    try:
        yield
    finally:
        for layer in layers:
            layer.enable_adapters(True)


def has_adapter(module: nn.Module) -> bool:
    return hasattr(module, "lora_A")


def adapted(layer: Any, x: Tensor, output: Tensor) -> Tensor:
    """`output`, of the base, with the adapter's added in place. Merged, bf16 would round a young adapter away."""
    if layer.disable_adapters:
        return output
    down, up = (each[NAME].weight.to(x.dtype).T for each in (layer.lora_A, layer.lora_B))
    return output.addmm_(x @ down, up, alpha=layer.scaling[NAME])


def freeze(model: nn.Module, dtype: torch.dtype) -> None:
    """Give the adapters weights of their own, which need no cast at each token."""
    for layer in _layers(model).values():
        for factor in (layer.lora_A[NAME], layer.lora_B[NAME]):
            factor.weight = nn.Parameter(factor.weight.detach().to(dtype), requires_grad=False)


@torch.no_grad()
def merge(model: Any, dtype: torch.dtype) -> None:
    """Fold the adapters into plain matrices. No tensor is changed in place, so `model` may share its weights."""
    for name, layer in _layers(model).items():
        base = layer.base_layer
        weight = base.weight
        if type(base) is not nn.Linear:
            from bitsandbytes.functional import dequantize_4bit

            weight = dequantize_4bit(weight.data, weight.quant_state)
        delta = layer.get_delta_weight(NAME)
        plain = nn.Linear(base.in_features, base.out_features, bias=False, device="meta")
        plain.weight = nn.Parameter((weight.to(delta) + delta).to(dtype), requires_grad=False)
        plain.bias = getattr(base, "exact_bias", base.bias)
        model.set_submodule(name, plain)
    vars(model).pop("peft_config", None)


def save(model: Any, base: str, folder: Path) -> None:
    """The adapters alone, as peft writes them."""
    config = copy(model.peft_config[NAME])
    config.base_model_name_or_path = str(Path(base).resolve()) if Path(base).exists() else base
    config.save_pretrained(folder)
    own = {name.replace(f".{NAME}.", "."): w for name, w in model.named_parameters() if ".lora_" in name}
    save_file({f"base_model.model.{name}": w.detach() for name, w in own.items()}, folder / "adapter_model.safetensors")


def _layers(model: nn.Module) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if has_adapter(module)}
