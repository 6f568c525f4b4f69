"""The device, the precision, and the batch sizes that suit them."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from fastgrpo import ranks
from fastgrpo.errors import UserError


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype  # of matrix products; trainable weights are always fp32

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if device == "cuda":
            device = f"cuda:{ranks.LOCAL_RANK}"
        try:
            chosen = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError) as error:
            raise UserError(f"--device {device} cannot be used here: {error}") from None
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen)
        bf16 = _has_bf16(chosen) if precision == "auto" else precision == "bf16"
        return cls(chosen, torch.bfloat16 if bf16 else torch.float32)

    def __str__(self) -> str:
        return f"{self.device}, {str(self.dtype).removeprefix('torch.')}"

    def autocast(self) -> AbstractContextManager[Any]:
        # Its cache would hold a second copy of the whole model until the pass ends.
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16, cache_enabled=False)

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def has_flash_attention(self) -> bool:
        on_cuda = self.device.type == "cuda" and self.dtype == torch.bfloat16
        return on_cuda and torch.backends.cuda.is_flash_attention_available() and _has_bf16(self.device)

    @property
    def sample_batch(self) -> int:
        return 64 if self.on_cpu else 256

    @property
    def micro_batch_tokens(self) -> int:
        return 768 if self.on_cpu else 4096

    @property
    def cache_dtype(self) -> torch.dtype:
        """Of stored keys and values. A CPU multiplies many small matrices faster in fp32."""
        return torch.float32 if self.on_cpu else self.dtype


def _has_bf16(device: torch.device) -> bool:
    """In hardware. Emulated bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))
