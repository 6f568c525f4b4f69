"""The memory that a run will need on each device, from the model's shapes alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from fastgrpo.policy.attention import head_width
from fastgrpo.policy.copies import language_weights, matrices
from fastgrpo.policy.families import can_pack
from fastgrpo.policy.graphs import can_replay
from fastgrpo.policy.hardware import Hardware
from fastgrpo.policy.head import CHUNK_LOGITS, DEFAULT_CHUNK_LOGITS, KEPT_LOGITS
from fastgrpo.settings import TrainSettings, TuningSettings

RUNTIME = 1e9  # bytes that the libraries take before any model
NF4_BYTES = 0.52  # a weight, with its share of the scales
SLACK = 1.15  # what an allocator holds beyond the live tensors of a pass


@dataclass(frozen=True)
class Memory:
    """In bytes. Sampling and the update take turns, so the peak holds only the larger."""

    weights: float
    optimiser: float  # with the gradients
    reference: float
    sampling: float
    update: float

    @property
    def peak(self) -> float:
        return RUNTIME + self.weights + self.optimiser + self.reference + max(self.sampling, self.update)


@dataclass(frozen=True)
class Workload:
    """The longest of each, in tokens."""

    prompt: int
    response: int
    patches: int  # in the vision encoder


def estimate(model: Any, settings: TuningSettings, hardware: Hardware, work: Workload, devices: int) -> Memory:
    """`model` has its trainable weights marked, and need hold no values."""
    narrow, language = set(matrices(model)), language_weights(model)
    small = {weight for weight in narrow if not weight.requires_grad and weight.dtype == hardware.dtype}
    sizes: dict[Tensor, float] = {w: w.nbytes if w in small else 4 * w.numel() for w in model.parameters()}
    packed = {w for w in narrow & set(model.get_decoder().parameters()) if not w.requires_grad and settings.four_bit}
    sizes |= {weight: weight.numel() * NF4_BYTES for weight in packed}
    trainable = [weight for weight in sizes if weight.requires_grad]
    whole = sum(size for weight, size in sizes.items() if weight not in language and not settings.train_vision)

    def frozen(weights: Iterable[Tensor]) -> float:
        return sum(weight.numel() * (hardware.dtype.itemsize if weight in narrow else 4) for weight in weights)

    sampling = reference = 0.0
    if isinstance(settings, TrainSettings):
        reference = frozen(trainable) if settings.needs_reference and not settings.lora_rank else 0
        if not settings.vllm:
            decoded = {*(narrow & language), model.get_output_embeddings().weight} - packed
            # Decoding shares a matrix that already has its form; FSDP's are gathered into that form.
            copied = [w for w in decoded if hardware.on_cpu or sizes[w] > w.numel() * hardware.dtype.itemsize]
            if devices > 1:
                sampling = frozen(language) + frozen(w for w in copied if hardware.on_cpu or w not in narrow)
            else:
                sampling = sum(weight.numel() for weight in copied) * hardware.dtype.itemsize
            sampling += _keys_and_values(model, settings, hardware, work, devices)
    update = _activations(model, settings, hardware, work, devices)
    if devices > 1:  # the weights outside the layers, and two layers, are gathered, with their gradients
        layers = model.config.get_text_config().num_hidden_layers
        outside = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
        update += sum(sizes[w] * (1 + w.requires_grad) * (1 if w in outside else 2 / layers) for w in language)
    return Memory(
        weights=whole + (sum(sizes.values()) - whole) / devices,
        optimiser=12 * sum(weight.numel() for weight in trainable) / devices,
        reference=reference / devices,
        sampling=sampling,
        update=SLACK * update,
    )


def _keys_and_values(model: Any, settings: TrainSettings, hardware: Hardware, work: Workload, devices: int) -> float:
    text = model.config.get_text_config()
    token = 2 * text.num_hidden_layers * text.num_key_value_heads * head_width(text) * hardware.cache_dtype.itemsize
    room = max((settings.sample_batch or hardware.sample_batch) // settings.rollouts, 1)
    groups = min(-(-settings.questions // devices), room if can_pack(model.config) else 1)
    # The allocator holds on to what a pool outgrows, and one that is padded for CUDA graphs doubles.
    copies = 3 if settings.cuda_graphs and can_pack(model.config) and can_replay(text, hardware.device) else 2
    held = copies * groups * (work.prompt + settings.rollouts * work.response) * token
    return float(held + 16 * groups * settings.rollouts * text.vocab_size)


def _activations(model: Any, settings: TuningSettings, hardware: Hardware, work: Workload, devices: int) -> float:
    text, size = model.config.get_text_config(), hardware.dtype.itemsize
    rollouts = settings.rollouts if isinstance(settings, TrainSettings) else 1
    tokens, logits = work.prompt + work.response, work.response * text.vocab_size
    if can_pack(model.config):
        budget = settings.micro_batch_tokens or hardware.micro_batch_tokens
        fullest = max(budget, tokens, min(2 * work.prompt, work.prompt + rollouts * work.response))
        tokens = min(fullest, settings.questions * (work.prompt + rollouts * work.response))
        logits = CHUNK_LOGITS.get(hardware.device.type, DEFAULT_CHUNK_LOGITS)
    total = _layers(model.get_decoder(), tokens, size, settings) + 16 * logits
    if settings.train_vision and work.patches:
        total += _layers(
            model.get_encoder("image"), work.patches * max(tokens // (work.prompt + work.response), 1), size, settings
        )
    if hardware.on_cpu and devices == 1 and can_pack(model.config):
        return float(total + 4 * min(tokens * text.vocab_size, KEPT_LOGITS))
    # The gradients of the head and of the embeddings are made whole before they are added.
    return float(total + 8 * model.get_output_embeddings().weight.numel() * (not settings.lora_rank))


def _layers(stack: nn.Module, tokens: int, size: int, settings: TuningSettings) -> float:
    """What the backward pass keeps: about every matrix's input and output, and each norm's, in fp32."""
    linears = [m for name, m in stack.named_modules() if isinstance(m, nn.Linear) and "lora_" not in name]
    depth = max(len(module) for module in stack.modules() if isinstance(module, nn.ModuleList))
    width = min(linear.in_features for linear in linears)
    kept = tokens * (size * sum(linear.in_features + linear.out_features for linear in linears) + 12 * width * depth)
    casts = sum(linear.weight.numel() for linear in linears) * size * (size < 4 and not settings.lora_rank)
    if settings.gradient_checkpointing:
        return float(2 * (kept + casts) / depth + 4 * tokens * width * depth)
    return float(kept + casts)
