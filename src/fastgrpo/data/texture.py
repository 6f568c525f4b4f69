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
N_LOG_N = np.array([n * math.log(n or 1) for n in range(PATCH**2)])
CHUNK = 128  # patches at a time, to stay in cache
# 16 bits hold a pair, but numpy sorts them fast only with AVX-512.
_SIMD = np.show_config("dicts")["SIMD Extensions"].get("found", ())
PAIR: type[np.unsignedinteger] = np.uint16 if "AVX512_ICL" in _SIMD else np.uint32


def texture_entropy(image: Image.Image) -> float:
    """E_g / ln 4096: the mean over patches and offsets, from 0 for a flat image towards 1."""
    grey = np.asarray(image.convert("L")) >> 2
    height, width = (min(side, PATCH) for side in grey.shape)
    rows, columns = grey.shape[0] // height, grey.shape[1] // width
    patches = grey[: rows * height, : columns * width].reshape(rows, height, columns, width).swapaxes(1, 2)
    patches = patches.reshape(-1, height * width)
    # Diagrams are mostly flat patches, which score 0, and repeats, which are scored once.
    varied = Counter(patch.tobytes() for patch in patches[patches.min(1) != patches.max(1)])
    distinct = np.frombuffer(b"".join(varied), np.uint8).reshape(-1, height * width).astype(PAIR)
    copies = np.array(list(varied.values()))
    total = sum(
        float(_entropies(distinct[start : start + CHUNK], height, width) @ copies[start : start + CHUNK])
        for start in range(0, len(distinct), CHUNK)
    )
    return total / (len(patches) * OFFSETS.total() * math.log(LEVELS**2))


def _entropies(patches: NDArray[np.unsignedinteger], height: int, width: int) -> NDArray[np.float64]:
    """[patches, pixels] -> [patches], summed over offsets. Sorted pairs give the matrix's cells as runs."""
    pixels, total, area = patches.ravel(), np.zeros(len(patches)), height * width
    first, pairs, ends = pixels * LEVELS, np.zeros_like(patches), np.ones(patches.size, bool)
    flat, starts = pairs.ravel(), np.arange(len(patches)) * area
    for (down, right), weight in OFFSETS.items():
        if down < height and abs(right) < width:
            shift, count = down * width + right, (height - down) * (width - abs(right))
            np.add(first[:-shift], pixels[shift:], out=flat[:-shift])
            pairs |= _unpaired(height, width, down, right)
            pairs.sort()
            np.not_equal(flat[:-1], flat[1:], out=ends[:-1])
            places = np.flatnonzero(ends)
            runs = places + 1
            runs[1:] -= places[:-1] + 1
            # Each patch ends with its run of NO_PAIR.
            spread = np.add.reduceat(N_LOG_N.take(runs), places.searchsorted(starts)) - N_LOG_N[area - count]
            total += weight * (math.log(count) - spread / count)
    return total


@lru_cache(maxsize=64)
def _unpaired(height: int, width: int, down: int, right: int) -> NDArray[np.unsignedinteger]:
    """NO_PAIR at each pixel whose partner would lie outside the patch."""
    row, column = np.indices((height, width)).reshape(2, -1) + np.array([[down], [right]])
    return np.where((row >= height) | (column < 0) | (column >= width), NO_PAIR, 0).astype(PAIR)
