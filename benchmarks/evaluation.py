"""Time an evaluation beside batched `generate` in transformers, on the same prompts and the same machine.

Both sides read the images, sample until each response stops, and decode the text. Loading the model is not timed.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoModelForImageTextToText

from fastgrpo.data.reading import read_questions
from fastgrpo.evaluation.scoring import collect, settle
from fastgrpo.evaluation.speakers import Local
from fastgrpo.policy.loading import load_policy
from fastgrpo.settings import EvalSettings


def ours(policy, questions, settings):
    collect(Local(settings, lambda: policy), questions, settings)
    return settle(settings.out)["length"]


def generate(model, prompter, questions, settings, batch):
    processor, lengths = prompter.processor, []
    sampling = {"do_sample": True, "top_k": 0, "top_p": 1.0} if settings.temperature else {"do_sample": False}
    size = max(batch // settings.rollouts, 1)
    for start in range(0, len(questions), size):
        part = questions[start : start + size]
        inputs = processor(
            text=[prompter.render(question.prompt(), len(question.images)) for question in part],
            images=[[picture.open() for picture in question.images] for question in part],
            **{"padding": True, "padding_side": "left", "add_special_tokens": False, "return_tensors": "pt"},
        ).to(model.device)
        output = model.generate(
            **inputs,
            **sampling,
            num_return_sequences=settings.rollouts,
            max_new_tokens=settings.max_new_tokens,
            eos_token_id=list(prompter.stop_tokens),
            suppress_tokens=list(prompter.banned_tokens),
        )[:, inputs["input_ids"].shape[1] :]
        processor.batch_decode(output)
        stops = torch.isin(output, torch.tensor(prompter.stop_tokens, device=output.device))
        lengths += torch.where(stops.any(1), stops.int().argmax(1) + 1, output.shape[1]).tolist()
    return sum(lengths) / len(lengths)


def timed(function, *arguments):
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--data", default="builtin:charts/test")
    parser.add_argument("--limits", type=int, nargs=2, default=[48, 8], help="questions: greedy, and with 8 samples")
    parser.add_argument("--max-new-tokens", type=int, default=512)
    parser.add_argument("--batch", type=int, default=16, help="responses in one call of generate")
    args = parser.parse_args()
    print("| Samples | Questions | generate: seconds, tokens | fast-grpo: seconds, tokens | Speed-up |")
    print("|---|---|---|---|---|")
    for rollouts, limit in zip((1, 8), args.limits, strict=True):
        with tempfile.TemporaryDirectory() as out:
            options = {"model": args.model, "data": args.data, "max_new_tokens": args.max_new_tokens}
            settings = EvalSettings(**options, limit=limit, rollouts=rollouts, out=Path(out))
            questions, policy = read_questions(settings), load_policy(settings)
            hardware = policy.hardware
            model = AutoModelForImageTextToText.from_pretrained(args.model, dtype=hardware.dtype).to(hardware.device)
            torch.manual_seed(0)
            their_length, their_time = timed(generate, model, policy.prompter, questions, settings, args.batch)
            length, seconds = timed(ours, policy, questions, settings)
        cells = (rollouts, limit, f"{their_time:.0f}, {their_length:.1f}", f"{seconds:.0f}, {length:.1f}")
        print("|", " | ".join(map(str, cells)), f"| {their_time / seconds:.1f}x |", flush=True)
