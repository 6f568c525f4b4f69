"""Opening a model, and writing one that plain transformers opens."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoProcessor, AutoTokenizer
from transformers.utils.hub import cached_file

from fastgrpo.data import Question
from fastgrpo.errors import reading_model
from fastgrpo.folders import replacing
from fastgrpo.policy import attention
from fastgrpo.policy.families import family_of
from fastgrpo.policy.hardware import Hardware
from fastgrpo.policy.model import Policy, feature_cache
from fastgrpo.policy.prompts import Prompter, tokenizer_of
from fastgrpo.progress import log
from fastgrpo.settings import DEFAULT_MAX_PIXELS, ModelSettings

NOTES = "fastgrpo.json"  # beside an exported model: what it was tuned with


def load_prompter(settings: ModelSettings) -> Prompter:
    """All of a model but its weights."""
    with reading_model(settings.model):
        base = _base(settings.model)
        config = AutoConfig.from_pretrained(base, trust_remote_code=False)
        kind: Any = AutoProcessor if family_of(config).vision_modules else AutoTokenizer
        processor = kind.from_pretrained(base, trust_remote_code=False)
        max_pixels = settings.max_pixels or _read_json(base, NOTES).get("max_pixels", DEFAULT_MAX_PIXELS)
        return Prompter(processor, config, max_pixels, _stop_tokens(base, config, tokenizer_of(processor)))


def load_policy(settings: ModelSettings, questions: Sequence[Question] = ()) -> Policy:
    """The model, frozen. `questions` are checked against it before its weights are read."""
    hardware, prompter = Hardware.choose(settings.device, settings.precision), load_prompter(settings)
    prompter.check(questions, settings.max_prompt_tokens)
    with reading_model(settings.model):
        kind: Any = AutoModelForImageTextToText if prompter.sees else AutoModelForCausalLM
        model = kind.from_pretrained(base := _base(settings.model), dtype=torch.float32, trust_remote_code=False)
        if base != settings.model:
            from peft import PeftModel

            # Merged, the adapter is part of the starting point, and so of the reference.
            model = PeftModel.from_pretrained(model, settings.model).merge_and_unload()
    model.set_attn_implementation({"text_config": attention.NAME} if prompter.sees else attention.NAME)
    model.requires_grad_(False).eval().to(hardware.device)
    log.info(f"Loaded {settings.model} ({model.num_parameters() / 1e6:,.0f}M parameters) on {hardware}")
    return Policy(model, family_of(model.config), prompter, hardware, feature_cache(settings.feature_cache_mb))


def export(policy: Policy, folder: Path) -> None:
    """Weights stay fp32: bf16 would round most of a short run's updates away."""
    with replacing(folder) as draft:
        policy.model.save_pretrained(draft)
        policy.prompter.processor.save_pretrained(draft)
        (draft / NOTES).write_text(json.dumps({"max_pixels": policy.prompter.max_pixels}))


def _base(model: str) -> str:
    """The model under an adapter, or `model` itself."""
    return str(_read_json(model, "adapter_config.json").get("base_model_name_or_path", model))


def _read_json(model: str, name: str) -> dict[str, Any]:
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
