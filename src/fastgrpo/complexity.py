"""Image complexity H: two entropies of each image, ranked among all the images of a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from fastgrpo.data import Question, entropies
from fastgrpo.method import rank_complexity
from fastgrpo.policy.copies import packed_copy
from fastgrpo.policy.hardware import Hardware
from fastgrpo.settings import ComplexitySettings


@dataclass(frozen=True)
class Complexity:
    texture: float | None = None  # E_g / ln 4096
    semantic: float | None = None  # E_v / ln N
    complexity: float = 0.5  # H


def image_complexity(
    questions: Sequence[Question], settings: ComplexitySettings, device: torch.device
) -> dict[str, Complexity]:
    """For each distinct image, by its digest."""
    pictures = list({picture.digest: picture for q in questions for picture in q.images}.values())
    parts = {}
    if settings.complexity != "texture":
        parts["semantic"] = entropies.semantic(
            pictures,
            settings.complexity_model,
            lambda model: packed_copy(model.to(device), Hardware(device, torch.float32), model.modules()),
        )
    if settings.complexity != "semantic":
        parts["texture"] = entropies.texture(pictures)
    parts["complexity"] = rank_complexity(torch.tensor([*parts.values()], dtype=torch.float64).mean(0)).tolist()
    return {
        picture.digest: Complexity(**{name: values[index] for name, values in parts.items()})
        for index, picture in enumerate(pictures)
    }


def most_complex(question: Question, images: Mapping[str, Complexity]) -> Complexity:
    """A question with no measured image counts as middling."""
    own = (images[picture.digest] for picture in question.images if picture.digest in images)
    return max(own, key=lambda image: image.complexity, default=Complexity())
