"""Texture entropy E_g, from grey-level co-occurrence matrices."""

import math
from collections import Counter
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

LEVELS = PATCH = 64
# Rounding makes two diagonals the same at distances 1 and 2, so those count twice.
OFFSETS = Counter(
    (round(distance * math.sin(angle)), round(distance * math.cos(angle)))
    for distance in (1, 2, 3, 4)
    for angle in (0, math.pi / 4, math.pi / 2, 3 * math.pi / 4)
)
NO_PAIR = 0xFFFF  # sorts after every pair
CHUNK = 32  # patches at a time, to stay in cache


def texture_entropy(image: Image.Image) -> float:
    """E_g / ln 4096: the mean over patches and offsets, from 0 for a flat image towards 1."""
    grey = np.asarray(image.convert("L")) >> 2
    height, width = (min(side, PATCH) for side in grey.shape)
    rows, columns = grey.shape[0] // height, grey.shape[1] // width
    patches = grey[: rows * height, : columns * width].reshape(rows, height, columns, width).swapaxes(1, 2)
    patches = patches.reshape(-1, height * width)
    # Diagrams are mostly flat patches, which score 0, and repeats, which are scored once.
    varied = Counter(patch.tobytes() for patch in patches[patches.min(1) != patches.max(1)])
    # 32 bits, though 16 would hold a pair: without AVX-512, numpy sorts those several times slower.
    distinct = np.frombuffer(b"".join(varied), np.uint8).reshape(-1, height * width).astype(np.uint32)
    copies = np.array(list(varied.values()))
    total = sum(
        float(_entropies(distinct[start : start + CHUNK], height, width) @ copies[start : start + CHUNK])
        for start in range(0, len(distinct), CHUNK)
    )
    return total / (len(patches) * OFFSETS.total() * math.log(LEVELS**2))


def _entropies(patches: NDArray[np.uint32], height: int, width: int) -> NDArray[np.float64]:
    """[patches, pixels] -> [patches], summed over offsets. Sorted pairs give the matrix's cells as runs."""
    total, first = np.zeros(len(patches)), patches * LEVELS
    for (down, right), weight in OFFSETS.items():
        if down < height and abs(right) < width:
            shift, count = down * width + right, (height - down) * (width - abs(right))
            pairs = first[:, :-shift] + patches[:, shift:]
            pairs |= _wrapped(height, width, right)[:-shift]
            pairs.sort()
            ends = np.ones((len(patches), count), bool)
            np.not_equal(pairs[:, : count - 1], pairs[:, 1:count], out=ends[:, :-1])
            places = np.flatnonzero(ends)
            runs = places + 1
            runs[1:] -= places[:-1] + 1
            total += weight * (math.log(count) - np.bincount(places // count, runs * np.log(runs)) / count)
    return total


@lru_cache(maxsize=64)
def _wrapped(height: int, width: int, right: int) -> NDArray[np.uint32]:
    """NO_PAIR at each pixel whose partner would lie past the side of the patch."""
    partner = np.arange(width) + right
    return np.tile(np.where((partner < 0) | (partner >= width), NO_PAIR, 0).astype(np.uint32), height)
