"""Which groups reach the update, as training goes from `progress` 0 to 1."""

import torch
from torch import Tensor

from fastgrpo.settings import MethodSettings

FINAL_EASY_SHARE = 0.4


def phase(progress: float, settings: MethodSettings) -> int:
    """1 once the schedule has switched. Only the two binary schedules do."""
    return int(progress >= 0.5 and settings.schedule in ("slow-to-fast", "fast-to-slow"))


def select(
    s_ext: Tensor, progress: float, settings: MethodSettings, generator: torch.Generator | None = None
) -> Tensor:
    """[Q] -> [Q]: true for the groups to keep."""
    easy, hard = s_ext <= settings.drop_easy, s_ext >= settings.drop_hard
    match settings.schedule:
        case "slow-to-fast":
            return ~hard if phase(progress, settings) else ~easy
        case "fast-to-slow":
            return ~easy if phase(progress, settings) else ~hard
        case "dynamic":
            return ~easy & ~hard
        case "continuous":
            return _with_easy_share(easy, FINAL_EASY_SHARE * progress, generator)
        case "none":
            return torch.ones_like(easy)


def keep_chance(s_ext: Tensor, progress: float, settings: MethodSettings) -> Tensor:
    """[Q] -> [Q]: how likely `select` is to keep each. For the continuous schedule, only roughly."""
    if settings.schedule == "continuous":
        return torch.where(s_ext <= settings.drop_easy, FINAL_EASY_SHARE * progress, 1.0)
    return select(s_ext, progress, settings).double()


def _with_easy_share(easy: Tensor, share: float, generator: torch.Generator | None) -> Tensor:
    keep, candidates = ~easy, easy.nonzero()[:, 0]
    wanted = round(int(keep.sum()) * share / (1 - share))
    keep[candidates[torch.randperm(len(candidates), generator=generator)[:wanted]]] = True
    return keep
