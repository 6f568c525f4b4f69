"""One gradient step on the kept groups, in micro-batches."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from fastgrpo import ranks
from fastgrpo.errors import within_memory
from fastgrpo.method import Assessment, gradient_coefficient, importance_weight, k3, token_loss
from fastgrpo.policy.learner import Learner
from fastgrpo.policy.packing import Completion
from fastgrpo.progress import Stopwatch
from fastgrpo.rollouts import Group
from fastgrpo.settings import TrainSettings


@dataclass(frozen=True)
class Update:
    """Each is averaged as the loss is: over a response's tokens, then over responses."""

    loss: float
    kl: float
    gc_advantage: float  # the sizes of the gradient coefficient's two parts
    gc_kl: float
    sampler_gap: float  # between the log-probabilities of sampling and of the loss
    grad_norm: float | None  # None if it was not finite, and the weights were left alone


@within_memory("update")
def update_policy(
    learner: Learner, kept: Sequence[Group], assessment: Assessment, settings: TrainSettings, clock: Stopwatch
) -> Update:
    # A confident model repeats itself. Equal responses are scored once, and weigh as many.
    counts = Counter(
        (Completion(group.prompt, tuple(response.tokens), response.log_probs), advantage, beta)
        for group, advantages, beta in zip(kept, assessment.advantage.tolist(), assessment.beta.tolist(), strict=True)
        for response, advantage in zip(group.responses, advantages, strict=True)
    )
    completions = [completion for completion, _, _ in counts]
    lengths = torch.tensor([len(completion.tokens) for completion in completions])
    weights = [(advantage, beta, n / len(c.tokens) / counts.total()) for (c, advantage, beta), n in counts.items()]
    per_response = torch.tensor(weights).T
    distribution = learner.policy.distribution(settings)
    totals = torch.zeros(5)
    for batch in learner.micro_batches(completions):
        with clock("reference"):
            reference = learner.reference_log_probs(batch, distribution) if settings.needs_reference else None
        with clock("update"):
            logp = learner.log_probs(batch, distribution)
            old = logp.detach()  # one update a batch, so the sampling policy is this one
            ref = old if reference is None else reference
            sampled = logp.new_tensor([value for each in batch.completions for value in each.sampled_log_probs])
            advantage, beta, share = (
                per_response[:, batch.indices].repeat_interleave(lengths[batch.indices], 1).to(logp)
            )
            share *= batch.counts
            if settings.vllm:  # its kernels make it a slightly different policy
                advantage *= importance_weight(old, sampled, settings.importance_cap)
            losses = token_loss(logp, old, ref, advantage, beta)
            learner.backward(batch, losses @ share)
            pulls = (pull.abs() for pull in gradient_coefficient(old, ref, advantage, beta))
            totals += (torch.stack([losses.detach(), k3(old, ref), *pulls, (old - sampled).abs()]) @ share).cpu()
    with clock("optimiser"):
        grad_norm = learner.apply_gradient()
    loss, kl, gc_advantage, gc_kl, gap = torch.stack(ranks.gather(totals)).sum(0).tolist()
    return Update(loss, kl, gc_advantage, gc_kl, gap, grad_norm)
