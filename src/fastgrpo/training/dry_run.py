"""What a run would do and need, without reading a weight."""

from collections.abc import Sequence
from heapq import nlargest
from typing import Any

import torch

from fastgrpo import ranks
from fastgrpo.data import Question
from fastgrpo.folders import config_text
from fastgrpo.policy.hardware import Hardware
from fastgrpo.policy.learner import choose_trainable
from fastgrpo.policy.loading import hollow_model, load_prompter
from fastgrpo.policy.memory import Memory, Workload, estimate
from fastgrpo.policy.prompts import Prompter
from fastgrpo.settings import TrainSettings, TuningSettings

DEVICES = (1, 2, 4, 8, 16, 32, 64)
PROBES = 8  # of the likeliest questions, processed to find the longest prompt


def dry_run(settings: TuningSettings, questions: Sequence[Question]) -> str:
    """The resolved settings as a recipe, and under them, as comments, the memory."""
    hardware, estimates = memory_needed(settings, questions)
    lines = [f"GB on each device ({hardware}), if every response reaches the limit:", ""]
    lines.append(f"{'devices':10}" + "".join(f"{count:8}" for count in estimates))
    for part in ("weights", "optimiser", "reference", "sampling", "update", "peak"):
        lines.append(f"{part:10}" + "".join(f"{getattr(each, part) / 1e9:8.1f}" for each in estimates.values()))
    return config_text(settings) + "\n" + "\n".join(f"# {line}".rstrip() for line in lines)


def memory_needed(settings: TuningSettings, questions: Sequence[Question]) -> tuple[Hardware, dict[int, Memory]]:
    """By the number of devices."""
    if settings.device.startswith("cuda") and not torch.cuda.is_available():  # planned from another machine
        hardware = Hardware(torch.device("cuda"), torch.float32 if settings.precision == "fp32" else torch.bfloat16)
    else:
        hardware = Hardware.choose(settings.device, settings.precision)
    prompter = load_prompter(settings)
    prompter.check(questions, settings.max_prompt_tokens)
    model, work = hollow_model(prompter.config, settings), _workload(prompter, settings, questions)
    choose_trainable(model, settings)
    counts = sorted({*DEVICES, ranks.SIZE}) if not settings.four_bit else [1]
    return hardware, {count: estimate(model, settings, hardware, work, count) for count in counts}


def _workload(prompter: Prompter, settings: TuningSettings, questions: Sequence[Question]) -> Workload:
    def pixels(question: Question) -> tuple[int, int]:
        return len(question.images), sum(picture.size[0] * picture.size[1] for picture in question.images)

    likeliest = nlargest(PROBES, questions, pixels) + nlargest(PROBES, questions, lambda q: len(q.prompt()))
    prompt, patches = map(max, zip(*(_tokens(prompter.inputs(q), prompter.config) for q in likeliest), strict=True))
    if isinstance(settings, TrainSettings):
        return Workload(prompt, settings.max_new_tokens, patches)
    longest = max((text for question in questions for text in question.worked_responses()), key=len)
    return Workload(prompt, len(prompter.response_tokens(longest)), patches)


def _tokens(inputs: Any, config: Any) -> tuple[int, int]:
    """Of the language model and of the vision encoder."""
    if (pixels := inputs.get("pixel_values")) is None:
        return inputs["input_ids"].shape[1], 0
    side = int(torch.tensor(getattr(config.vision_config, "patch_size", 14)).max())
    return inputs["input_ids"].shape[1], len(pixels) if pixels.ndim == 2 else pixels.numel() // (3 * side**2)
