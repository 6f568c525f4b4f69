"""Opening a model, and writing one that plain transformers opens."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from cachetools import LRUCache
from torch import Tensor
from transformers.utils.hub import cached_file

from fastgrpo import ranks
from fastgrpo.data import Question
from fastgrpo.errors import UserError, within_memory
from fastgrpo.folders import NOTES, replacing
from fastgrpo.hub import reading_model
from fastgrpo.policy.copies import place
from fastgrpo.policy.families import can_pack
from fastgrpo.policy.hardware import Hardware
from fastgrpo.policy.layer import use_layouts
from fastgrpo.policy.model import Policy, feature_cache
from fastgrpo.policy.prompts import Prompter, tokenizer_of
from fastgrpo.progress import log
from fastgrpo.settings import DEFAULT_MAX_PIXELS, ModelSettings, TuningSettings

# Set to a dictionary by a caller that knows its models to have one frozen vision encoder between them.
SHARED_FEATURES: ContextVar[dict[object, LRUCache[tuple[str, ...], Tensor]] | None] = ContextVar(
    "shared features", default=None
)


def load_prompter(settings: ModelSettings) -> Prompter:
    """All of a model but its weights."""
    base, remote = _lineage(settings.model)[0], settings.trust_remote_code
    with reading_model(base):
        config = tf.AutoConfig.from_pretrained(base, trust_remote_code=remote)
        if config.is_encoder_decoder:
            raise UserError(
                f"{base} is an encoder-decoder model. Use one that continues its prompt, as chat models do."
            )
        kind: Any = tf.AutoProcessor if _sees(config) else tf.AutoTokenizer
        processor = kind.from_pretrained(base, trust_remote_code=remote)
        notes = _read_json(settings.model, NOTES) or _read_json(base, NOTES)
        max_pixels = settings.max_pixels or notes.get("max_pixels", DEFAULT_MAX_PIXELS)
        return Prompter(processor, config, max_pixels, _stop_tokens(base, config, tokenizer_of(processor)))


@within_memory("weights")
def load_policy(settings: ModelSettings, questions: Sequence[Question] = ()) -> Policy:
    """The model, frozen. `questions` are checked against it before its weights are read.

    One that is to be tuned stays on the host, and on the first rank alone, until a `Learner` places it.
    """
    hardware, prompter = Hardware.choose(settings.device, settings.precision), load_prompter(settings)
    prompter.check(questions, settings.max_prompt_tokens)
    tuned = isinstance(settings, TuningSettings)
    model = hollow_model(prompter.config, settings) if tuned and ranks.RANK else _read_model(prompter.config, settings)
    model.requires_grad_(False).eval()
    log.info(f"Loaded {settings.model} ({model.num_parameters() / 1e6:,.1f}M parameters) on {hardware}")
    if can_pack(model.config):
        use_layouts(model, hardware.dtype)
    else:
        log.info(f"This '{model.config.model_type}' model takes the plain layout, which is several times slower")
    if not tuned:
        place(model, hardware, exact=False)
    return Policy(model, prompter, hardware, _features(settings, prompter, hardware))


def _features(settings: ModelSettings, prompter: Prompter, hardware: Hardware) -> LRUCache[tuple[str, ...], Tensor]:
    fresh, shared = feature_cache(settings.feature_cache_mb), SHARED_FEATURES.get()
    return fresh if shared is None else shared.setdefault((prompter.max_pixels, hardware, fresh.maxsize), fresh)


def hollow_model(config: Any, settings: ModelSettings) -> Any:
    """The modules, with weights that have a shape and no content."""
    from accelerate import init_empty_weights

    dtype = torch.float32 if _lineage(settings.model)[1:] else config.dtype
    with init_empty_weights(include_buffers=False):
        model = _model_class(config).from_config(config, dtype=dtype, trust_remote_code=settings.trust_remote_code)
    model.tie_weights()
    return model.requires_grad_(False)


@contextmanager
def exporting(folder: Path, prompter: Prompter, steps: int) -> Iterator[Path]:
    """A folder for weights, which gets the processor too and appears once it is whole."""
    with replacing(folder) as draft:
        yield draft
        prompter.processor.save_pretrained(draft)
        (draft / NOTES).write_text(json.dumps({"max_pixels": prompter.max_pixels, "steps": steps}))


def _read_model(config: Any, settings: ModelSettings) -> Any:
    base, *adapters = _lineage(settings.model)
    with reading_model(base):
        options = {"dtype": torch.float32 if adapters else "auto", "trust_remote_code": settings.trust_remote_code}
        # By default, transformers fetches code from the hub to replace some layers.
        model = _model_class(config).from_pretrained(base, config=config, use_kernels=False, **options)
        for adapter in adapters:
            from peft import PeftModel

            # Merged, the adapter is part of the starting point, and so of the reference.
            with reading_model(adapter):
                model = PeftModel.from_pretrained(model, adapter).merge_and_unload()
    return model


def _sees(config: Any) -> bool:
    remote = getattr(config, "auto_map", {})
    return type(config) in tf.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING or "AutoModelForImageTextToText" in remote


def _model_class(config: Any) -> Any:
    return tf.AutoModelForImageTextToText if _sees(config) else tf.AutoModelForCausalLM


def _lineage(model: str) -> list[str]:
    """A whole model, then each adapter on the way from it to `model`."""
    lineage = [model]
    while base := _read_json(lineage[0], "adapter_config.json").get("base_model_name_or_path"):
        if base in lineage:
            raise UserError(f"The adapter {base} names itself as its base. Correct its adapter_config.json.")
        lineage.insert(0, base)
    return lineage


def _read_json(model: str, name: str) -> dict[str, Any]:
    with reading_model(model):
        path = cached_file(
            model, name, _raise_exceptions_for_missing_entries=False, _raise_exceptions_for_connection_errors=False
        )
        return dict(json.loads(Path(path).read_bytes())) if path else {}


def _stop_tokens(model: str, config: Any, tokenizer: Any) -> list[int]:
    """Every end token that the checkpoint declares, wherever it does."""
    generation = _read_json(model, "generation_config.json").get("eos_token_id")
    declared = (generation, tokenizer.eos_token_id, config.get_text_config().eos_token_id)
    each = [ids if isinstance(ids, list) else [ids] for ids in declared if ids is not None]
    return list(dict.fromkeys(token for ids in each for token in ids))
