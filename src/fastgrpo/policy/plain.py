"""The plain layout, for models that cannot be packed: transformers' own forward pass and its `generate`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList

from fastgrpo.policy.head import Distribution


def log_probs(model: Any, inputs: Mapping[str, Tensor], tokens: Sequence[int], distribution: Distribution) -> Tensor:
    """[L], of one response to the prompt in `inputs`."""
    prompt = inputs["input_ids"]
    response = prompt.new_tensor([tokens])
    # Masks and token types have a column for each token. The response is text, as the prompt's last token is.
    columns = torch.arange(prompt.shape[1] + len(tokens) - 1, device=prompt.device).clamp(max=prompt.shape[1] - 1)
    longer = {
        name: tensor[:, columns]
        for name, tensor in inputs.items()
        if tensor.shape[:2] == prompt.shape and not tensor.is_floating_point()
    }
    longer["input_ids"] = torch.cat([prompt, response[:, :-1]], 1)
    logits = model(**{**inputs, **longer}, use_cache=False, logits_to_keep=len(tokens)).logits[0, -len(tokens) :]
    logits = distribution.adjust(logits.to(torch.float32, copy=True), torch.arange(len(tokens), device=prompt.device))
    return logits.log_softmax(-1).gather(1, response.T)[:, 0]


def generate(
    model: Any,
    inputs: Mapping[str, Tensor],
    choose: Callable[[Tensor], Tensor],
    count: int,
    most_tokens: int,
    stop_tokens: Sequence[int],
) -> None:
    """Run `count` responses to their ends. `choose` takes [count,V] logits to the [count] next tokens."""

    def force(_: Tensor, logits: Tensor) -> Tensor:
        return torch.full_like(logits, -torch.inf).scatter_(1, choose(logits)[:, None], 0)

    # Set on the model, since whatever a call leaves unset is taken from there.
    model.generation_config = GenerationConfig(
        do_sample=True,
        num_return_sequences=count,
        max_new_tokens=most_tokens,
        eos_token_id=list(stop_tokens),
        pad_token_id=stop_tokens[0],
    )
    model.generate(**inputs, logits_processor=LogitsProcessorList([force]), use_cache=True)
