"""95% confidence intervals. Samples of one question, and versions of one problem, count as one cluster."""

import math
from collections.abc import Sequence

Clusters = Sequence[Sequence[float]]
Z = 1.959964


def share_interval(clusters: Clusters) -> list[float]:
    """Wilson's interval for a mean of scores from 0 to 1, at the sample size that the clusters are worth."""
    p, variance = _mean_and_variance(clusters)
    n = min(p * (1 - p) / variance, sum(map(len, clusters))) if variance > 1e-15 else len(clusters)
    centre, spread = p + Z**2 / (2 * n), Z * math.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2))
    return [min(max((centre + side * spread) / (1 + Z**2 / n), 0.0), 1.0) for side in (-1, 1)]


def mean_interval(clusters: Clusters) -> list[float] | None:
    """Student's interval. One cluster has none."""
    from scipy.special import stdtrit

    if (n := len(clusters)) < 2:
        return None
    mean, variance = _mean_and_variance(clusters)
    spread = float(stdtrit(n - 1, 0.975)) * math.sqrt(variance * n / (n - 1))
    return [mean - spread, mean + spread]


def _mean_and_variance(clusters: Clusters) -> tuple[float, float]:
    count = sum(map(len, clusters))
    mean = sum(map(sum, clusters)) / count
    return mean, sum((sum(values) - mean * len(values)) ** 2 for values in clusters) / count**2
