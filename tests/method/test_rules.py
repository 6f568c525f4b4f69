import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastgrpo import method
from fastgrpo.method import MethodSettings, Outcomes

RESPONSE = st.tuples(st.integers(1, 1000) | st.just(1000), st.booleans(), st.booleans())
GROUP = st.tuples(st.lists(RESPONSE, min_size=4, max_size=4), st.floats(0.01, 0.99))


@settings(max_examples=300)
@given(st.lists(GROUP, min_size=1, max_size=6), st.floats(0, 1), st.sampled_from(["product", "sum"]))
def test_a_right_answer_never_scores_below_a_wrong_one(groups, format_weight, rule):
    lengths, correct, formatted = torch.tensor([responses for responses, _ in groups]).unbind(-1)
    truncated = lengths == 1000
    outcomes = Outcomes(lengths.double(), (correct > 0) & ~truncated, (formatted > 0) & ~truncated, truncated, 1000)
    complexity = torch.tensor([h for _, h in groups])
    for weights, lead in (({}, 0.5), ({"format_weight": format_weight, "length_weight": 1 - format_weight}, 0)):
        reward = method.assess(outcomes, complexity, MethodSettings(difficulty=rule, **weights)).reward
        best_wrong = reward.masked_fill(outcomes.correct, -9).amax(-1, keepdim=True)
        assert (reward >= best_wrong - 1e-12)[outcomes.correct].all()
        assert (reward >= best_wrong + lead - 1e-12)[outcomes.correct & outcomes.formatted].all()


@pytest.mark.parametrize(
    ("options", "early", "late"),
    [
        ({"schedule": "slow-to-fast"}, "00111", "11100"),
        ({"schedule": "fast-to-slow"}, "11100", "00111"),
        ({"schedule": "dynamic"}, "00100", "00100"),
        ({"schedule": "dynamic", "drop_easy": 0, "drop_hard": 1}, "01110", "01110"),
        ({"schedule": "none"}, "11111", "11111"),
    ],
)
def test_schedules(options, early, late):
    s_ext = torch.tensor([0, 0.25, 0.5, 0.75, 1])
    for progress, expected in ((0.49, early), (0.5, late)):
        assert "".join(map(str, method.select(s_ext, progress, MethodSettings(**options)).int().tolist())) == expected


@pytest.mark.parametrize(("progress", "easy", "kept"), [(0, 20, 0), (0.5, 20, 3), (1, 20, 8), (1, 5, 5)])
def test_continuous_schedule_keeps_a_growing_share_of_easy_questions(progress, easy, kept):
    keep = method.select(torch.tensor([0.5, 1] * 6 + [0] * easy), progress, MethodSettings(schedule="continuous"))
    assert keep[:12].all() and keep[12:].sum() == kept


def test_a_small_batch_is_topped_up_with_the_latest_difficulties():
    small = torch.tensor([0.1, 0.2])
    assert method.threshold(small, 80, [0.0] * 500 + [0.5] * 126) == 0.5
    assert method.threshold(small, 0, [0.0] + [0.5] * 126) == pytest.approx(0.1)
    assert method.threshold(torch.full((128,), 0.25), 100, [0.9] * 50) == 0.25


def test_an_always_right_question_is_not_hard_on_a_tie():
    assert not method.hard_questions(torch.zeros(4), 0.0).any()


def test_the_ratio_is_clipped_only_where_that_lowers_the_objective():
    logp, zero = torch.tensor([2.0, 2.0, 0.5, 0.5]).log(), torch.zeros(4)
    loss = method.token_loss(logp, zero, logp, torch.tensor([1.0, -1, 1, -1]), zero)
    assert loss.tolist() == pytest.approx([-1.2, 2, -0.5, 0.8])


@pytest.mark.parametrize("gap", [-100.0, 100.0])
def test_extreme_log_ratios_stay_finite(gap):
    logp = torch.zeros(2, requires_grad=True)
    other = torch.tensor([gap, -gap])
    loss = method.token_loss(logp, other, other, torch.tensor([-1.0, -1.0]), torch.tensor(0.03)).sum()
    loss.backward()
    assert loss.isfinite() and logp.grad.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_equal_rewards_have_no_advantage_at_all(dtype):
    assert not method.advantages(torch.full((1, 8), 0.35, dtype=dtype), std_floor=1e-12).any()


def test_one_extra_token_is_not_punished_like_a_wrong_answer():
    assert method.advantages(torch.tensor([[1.5, 1.5, 1.5, 1.49]])).abs().max() < 0.1
