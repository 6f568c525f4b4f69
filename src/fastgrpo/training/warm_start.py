"""Supervised training on worked solutions, for models that do not yet write the answer format."""

from collections.abc import Mapping
from typing import Any

from fastgrpo import ranks
from fastgrpo.errors import within_memory
from fastgrpo.policy.packing import Completion
from fastgrpo.progress import Stopwatch
from fastgrpo.training.run import Run

WARM_UP = 0.1  # share of the steps


class WarmStart(Run):
    @within_memory("update")
    def step(self, rows: list[int], clock: Stopwatch) -> dict[str, Any]:
        policy = self.learner.policy
        completions = [
            Completion(prompt, policy.prompter.response_tokens(response))
            for prompt in policy.prompts([self.questions[row] for row in rows])
            for response in prompt.question.worked_responses()
        ]
        tokens, loss = sum(len(completion.tokens) for completion in completions), 0.0
        for batch in self.learner.micro_batches(completions):
            log_probs = self.learner.log_probs(batch, policy.distribution())
            self.learner.backward(batch, share := -log_probs.sum() * batch.counts / tokens)
            loss += share.item()
        loss = sum(ranks.gather(loss))
        # The rate rises, then falls to nothing, so that the last batches leave no mark of their own.
        progress = (self.done + 0.5) / self.steps
        norm = self.learner.apply_gradient(min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP)))
        return {"loss": None if norm is None else loss, "tokens": tokens, "grad_norm": norm, "skipped": norm is None}

    def describe(self, row: Mapping[str, Any]) -> str:
        return "no update" if row["skipped"] else f"loss {row['loss']:.3f}"
