import torch

from fastgrpo.method import Forecast
from fastgrpo.settings import MethodSettings


def test_draws_follow_the_schedule_reach_unseen_neighbours_and_shut_nobody_out():
    features = torch.arange(200.0)[:, None]  # the first half is always answered, and the second never
    forecast, generator = Forecast.start(features, rollouts=8), torch.Generator().manual_seed(0)
    seen = list(range(0, 200, 4))
    forecast.observe(seen, (features[seen] < 100).expand(-1, 8), elapsed=0.01)
    for progress, kept in ((0.1, range(100, 200)), (0.9, range(100))):
        drawn = [row for _ in range(100) for row in forecast.draw(10, progress, MethodSettings(), generator)]
        assert 0.9 < sum(row in kept for row in drawn) / len(drawn) < 0.99
        assert len(set(drawn) - set(seen)) > 70


def test_a_thrifty_forecast_fills_the_batch_only_when_it_would_be_kept():
    forecast, generator = Forecast.start(torch.zeros(100, 1), rollouts=8), torch.Generator().manual_seed(0)
    forecast.observe(list(range(100)), torch.ones(100, 8, dtype=torch.bool), elapsed=0.01)
    early, late = (
        [forecast.draw(16, u, MethodSettings(forecast="thrifty"), generator) for _ in range(50)] for u in (0, 0.9)
    )
    assert {len(rows) for rows in late} == {16} and {len(rows) for rows in early} <= {1, 2}
    assert len({row for rows in early for row in rows}) > 25


def test_features_that_were_never_seen_together_still_combine():
    features = torch.cartesian_prod(torch.arange(2.0), torch.arange(2.0)).repeat_interleave(50, 0)
    forecast, seen = Forecast.start(features, rollouts=8), list(range(150))  # never both at once
    forecast.observe(seen, (features[seen].sum(1, keepdim=True) == 0).expand(-1, 8), elapsed=0.01)
    chances = forecast.keep_chances(0, MethodSettings())
    assert chances[:50].max() < 0.1 and chances[150:].min() > 0.9
