"""The multiplications that a step cannot avoid, and how fast this machine multiplies."""

import timeit

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from fastgrpo.policy.loading import load_policy
from fastgrpo.settings import ModelSettings


def peak_flops(hardware):
    """A second, in the best of ten large products."""
    side = 2048 if hardware.on_cpu else 8192
    matrix = torch.randn(side, side, dtype=hardware.dtype, device=hardware.device)
    return 2 * side**3 / min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=10))


def step_flops(model, case):
    """By phase, with every weight of the language model training. Nothing masked or computed twice counts."""
    policy = load_policy(ModelSettings(model=model, max_pixels=case.side**2))
    prompts, text = [policy.prompt(row) for row in case.rows()], policy.model.config.get_text_config()
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as vision:
        policy.features(prompts[:1])  # the pictures have one size
    layers = sum(weight.numel() for weight in policy.model.get_decoder().layers.parameters())
    prompt, fed = sum(len(each.ids) for each in prompts) / len(prompts), case.tokens - 1
    pairs = prompt**2 / 2 + case.rollouts * fed * (prompt + fed / 2)  # of a query and a key
    forward = 2 * case.questions * (
        layers * (prompt + case.rollouts * fed)
        + policy.model.lm_head.weight.numel() * case.rollouts * case.tokens
        + 2 * pairs * text.hidden_size * text.num_hidden_layers
    )  # fmt: skip
    return {
        "vision": vision.get_total_flops() * case.questions,
        **{"sample": forward, "reference": forward, "update": 3 * forward, "optimiser": 0},
    }
