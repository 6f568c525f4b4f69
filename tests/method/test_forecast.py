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
