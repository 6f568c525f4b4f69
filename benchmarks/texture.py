"""Texture entropy beside a loop over scikit-image's graycomatrix, on a folder of images."""

import argparse
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.feature import graycomatrix

from fastgrpo.data.texture import texture_entropy


def skimage_entropy(image):
    grey = np.asarray(image.convert("L")) // 4
    height, width = (min(side, 64) for side in grey.shape)
    each = []
    for top in range(0, grey.shape[0] - height + 1, height):
        for left in range(0, grey.shape[1] - width + 1, width):
            patch = grey[top : top + height, left : left + width]
            p = graycomatrix(patch, [1, 2, 3, 4], np.arange(4) * np.pi / 4, levels=64, normed=True)
            each.append(-(p * np.log(np.where(p > 0, p, 1))).sum((0, 1)).mean())
    return np.mean(each) / math.log(4096)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    images = [Image.open(path).convert("RGB") for path in sorted(parser.parse_args().folder.iterdir())]
    results = []
    for entropy, threads in ((skimage_entropy, 1), (texture_entropy, 1), (texture_entropy, os.cpu_count())):
        began = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            values = np.array(list(pool.map(entropy, images)))
        results.append((len(images) / (time.perf_counter() - began), values))
        rate, gap = results[-1][0], abs(values - results[0][1]).max()
        print(f"{entropy.__name__} x {threads}: {rate:.0f} images/s, {rate / results[0][0]:.1f}x, off by {gap:.0e}")
