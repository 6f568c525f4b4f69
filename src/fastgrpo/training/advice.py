"""Signs that a run is teaching nothing, with what to do about each. Training goes on regardless."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from fastgrpo.settings import TrainSettings

PATIENCE = 5  # steps
MOST_GAP = 0.1  # several times what bf16 alone causes


def advice(rows: Sequence[Mapping[str, Any]], settings: TrainSettings) -> Iterator[str]:
    """Warnings that hold for the latest metrics."""
    recent = rows[-PATIENCE:]
    if fmean(row["answered"] for row in recent) < 0.05:
        yield (
            "Almost no response has an answer between <answer> tags, so there is next to nothing to learn from. "
            "Teach the format first with a warm start (`fast-grpo sft --model MODEL --data DATA --out warm`), "
            "then train from `--model warm/model`."
        )
    elif len(recent) == PATIENCE and not any(row["accuracy"] for row in recent):
        yield (
            f"No answer has been right for {PATIENCE} steps. Compare `extracted` with `answer` in the saved "
            "rollouts; if the grading is right, use easier questions or a stronger model."
        )
    if recent[-1]["truncated"] > 0.5 and not settings.min_new_tokens:
        yield (
            f"Over half of the responses were cut off at {settings.max_new_tokens} tokens, and earn nothing. "
            "Raise --max-new-tokens."
        )
    if (recent[-1].get("sampler_gap") or 0) > MOST_GAP:
        yield (
            "Sampling and the loss disagree on the responses' probabilities (see `sampler_gap`), so the gradient "
            "is not to be trusted. Try --precision fp32; with --vllm, check that it serves this same model."
        )
    if len(recent) == PATIENCE and not any(row["kept"] for row in recent):
        yield (
            f"The schedule has dropped every group for {PATIENCE} steps, so the model is not changing. "
            "Use questions of mixed difficulty, more --questions, or --schedule none."
        )
