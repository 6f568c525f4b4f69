"""Texture entropy E_g, from grey-level co-occurrence matrices."""

import math
from collections import Counter

import numpy as np
from PIL import Image

LEVELS = PATCH = 64
# Rounding makes two diagonals the same at distances 1 and 2, so those count twice.
OFFSETS = Counter(
    (round(distance * math.sin(angle)), round(distance * math.cos(angle)))
    for distance in (1, 2, 3, 4)
    for angle in (0, math.pi / 4, math.pi / 2, 3 * math.pi / 4)
)


def texture_entropy(image: Image.Image) -> float:
    """E_g / ln 4096: the mean over patches and offsets, from 0 for a flat image towards 1."""
    grey = np.asarray(image.convert("L")) // 4
    height, width = (min(side, PATCH) for side in grey.shape)
    rows, columns = grey.shape[0] // height, grey.shape[1] // width
    patches = grey[: rows * height, : columns * width].reshape(rows, height, columns, width).swapaxes(1, 2)
    patches = patches.reshape(-1, height, width).astype(np.uint16)
    total = 0.0
    for (down, right), weight in OFFSETS.items():
        if down < height and abs(right) < width:
            first = patches[:, : height - down, max(-right, 0) : width - max(right, 0)]
            second = patches[:, down:, max(right, 0) : width - max(-right, 0)]
            pairs = np.sort((first * LEVELS + second).reshape(len(patches), -1))
            starts = np.ones(pairs.shape, bool)
            starts[:, 1:] = pairs[:, 1:] != pairs[:, :-1]
            shares = np.diff(np.flatnonzero(starts), append=pairs.size) / pairs.shape[1]
            total -= weight * float(shares @ np.log(shares))
    return total / (rows * columns * OFFSETS.total() * math.log(LEVELS**2))
