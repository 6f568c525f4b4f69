"""Five questions, G = 4 and L_max = 600, with every figure worked out apart from the code."""

import pytest
import torch

from fastgrpo import method
from fastgrpo.method import MethodSettings, Outcomes

C = torch.tensor([0.20, 0.35, 0.35, 0.60, 0.10], dtype=torch.float64)
RESPONSES = torch.tensor(  # length, r_a, r_f
    [
        [(80, 1, 1), (120, 1, 1), (100, 1, 1), (240, 0, 1)],
        [(100, 1, 1), (500, 1, 0), (150, 0, 1), (90, 0, 0)],
        [(120, 0, 1), (180, 0, 1), (160, 0, 1), (140, 0, 1)],
        [(200, 1, 0), (440, 0, 1), (100, 0, 1), (600, 0, 0)],
        [(60, 1, 1), (140, 1, 1), (120, 0, 1), (100, 0, 1)],
    ]
)


def outcomes(keep=slice(None)):
    lengths, correct, formatted = RESPONSES[keep].unbind(-1)
    return Outcomes(lengths.double(), correct > 0, formatted > 0, lengths == 600, 600)


def step(progress, **settings):
    settings = MethodSettings(**settings)
    keep = method.select(method.extrinsic_difficulty(outcomes().correct), progress, settings)
    return keep.tolist(), method.assess(outcomes(keep), method.rank_complexity(C)[keep], settings)


def close(actual, expected):
    torch.testing.assert_close(actual.double(), torch.tensor(expected, dtype=torch.float64), atol=1e-4, rtol=0)


def test_difficulty_and_beta():
    s_ext = method.extrinsic_difficulty(outcomes().correct)
    close(method.rank_complexity(C), [0.3, 0.6, 0.6, 0.9, 0.1])
    close(s_ext, [0.25, 0.5, 1, 0.75, 0.5])
    close(method.kl_weight(s_ext, MethodSettings()), [0.02275, 0.0155, 0.001, 0.00825, 0.0155])
    assert [method.tier(value) for value in s_ext] == ["easy", "medium", "hard", "hard", "medium"]


def test_first_half():
    keep, result = step(0.0)
    assert keep == [False, True, True, True, True]
    assert result.theta == pytest.approx(0.63, abs=1e-4)
    assert result.hard.tolist() == [False, False, True, False]
    close(result.s_d, [0.3, 0.6, 0.675, 0.05])
    close(result.length_reward, [[0.5, -1, 0, 0], [0, 0, 0, 0], [0, 1, -0.5, 0], [0.7, 0.3, 0, 0]])
    close(result.reward, [[1.75, 0.5, 0.5, 0], [0.5] * 4, [1, 1, 0.25, 0], [1.85, 1.65, 0.5, 0.5]])
    close(
        result.advantage,
        [
            [1.4233, -0.2512, -0.2512, -0.9209],
            [0] * 4,
            [0.8489, 0.8489, -0.6063, -1.0914],
            [0.9982, 0.7228, -0.8605, -0.8605],
        ],
    )


def test_one_token():
    result = step(0.0)[1]
    logp = torch.tensor(-1.0, requires_grad=True)
    ref, advantage, beta = torch.tensor(-1.5), result.advantage[0, 0], result.beta[0]
    loss = method.token_loss(logp, logp.detach(), ref, advantage, beta)
    loss.backward()
    close(method.k3(logp, ref), 0.1065)
    close(loss, -1.4216)
    close(sum(method.gradient_coefficient(logp, ref, advantage, beta)), 1.4172)
    close(-logp.grad, 1.4172)


def test_second_half():
    keep, result = step(0.5)
    assert keep == [True, True, False, False, True]
    assert result.theta == pytest.approx(0.21, abs=1e-4)
    assert result.hard.tolist() == [False, True, False]
    close(result.s_d, [0.075, 0.3, 0.05])
    close(result.length_reward[1], [0, 0, 0, -0.4])
    close(result.reward[1], [1.5, 1, 0.5, -0.2])
    close(result.advantage[1], [1.1024, 0.4134, -0.2756, -1.2402])


@pytest.mark.parametrize(
    ("name", "expected"),
    [  # of the fourth question: 200 right, 440 and 100 wrong, 600 truncated
        ("kimi", [0.3, -0.18, 0, -0.5]),
        ("cosine", [1.75, -1.6543, -9.3301, -10]),
        ("dast", [0.8, -0.208, -0.82, -0.1]),  # B = 500
        ("pilot-lengthy", [1 / 3, 0, 0, 0]),
        ("pilot-short", [2 / 3, 0, 0, 0]),
        ("none", [0, 0, 0, 0]),
    ],
)
def test_baseline_length_rewards(name, expected):
    close(step(0.0, schedule="none", length_reward=name)[1].length_reward[3], expected)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("sum", [0.55, 0.8, 0.825, 0.3]), ("extrinsic", [0.5, 1, 0.75, 0.5]), ("image", [0.6, 0.6, 0.9, 0.1])],
)
def test_other_combinations(rule, expected):
    close(step(0.0, difficulty=rule)[1].s_d, expected)


def test_each_component_switches_off_alone():
    keep, full = step(0.0)
    fixed, plain_reward = step(0.0, kl="fixed"), step(0.0, length_reward="none")
    assert fixed[0] == plain_reward[0] == keep
    assert fixed[1].beta.tolist() == [0.01] * 4 and torch.equal(fixed[1].reward, full.reward)
    assert not plain_reward[1].length_reward.any() and torch.equal(plain_reward[1].beta, full.beta)


def test_plain_grpo():
    keep, result = step(0.0, method="grpo")
    assert all(keep) and result.beta.tolist() == [0.01] * 5
    close(result.reward[1], [1.5, 1, 0.5, 0])
