"""The two entropies behind image complexity, computed once for each image's content."""

import math
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from typing import Any

import torch

from fastgrpo import ranks
from fastgrpo.data.images import Picture
from fastgrpo.data.texture import texture_entropy
from fastgrpo.folders import cache_folder, model_digest
from fastgrpo.hub import reading_model
from fastgrpo.progress import log, track

BATCH = 16


def texture(pictures: Sequence[Picture]) -> list[float]:
    """E_g / ln 4096 for each picture."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return _cached(
            "texture", "", pictures, lambda batch: list(pool.map(lambda p: texture_entropy(p.open()), batch))
        )


def semantic(pictures: Sequence[Picture], classifier: str, place: Callable[[Any], Any]) -> list[float]:
    """E_v / ln N for each picture: how unsure an image classifier is among its N classes."""

    @cache
    def load() -> tuple[Any, Any]:
        from transformers import AutoImageProcessor, AutoModelForImageClassification

        with reading_model(classifier):
            processor = AutoImageProcessor.from_pretrained(classifier, trust_remote_code=False)
            # Always fp32, so that the cache holds the same values on every machine.
            model = AutoModelForImageClassification.from_pretrained(
                classifier, use_kernels=False, dtype=torch.float32, trust_remote_code=False
            )
        return processor, place(model)

    @torch.no_grad()
    def entropies(batch: Sequence[Picture]) -> list[float]:
        processor, model = load()
        inputs = processor([picture.open() for picture in batch], return_tensors="pt")
        logits = model(**inputs.to(model.device)).logits
        return list((torch.special.entr(logits.softmax(-1)).sum(-1) / math.log(logits.shape[-1])).tolist())

    return _cached("semantic", model_digest(classifier), pictures, entropies)


def _cached(
    kind: str, model: str, pictures: Sequence[Picture], compute: Callable[[Sequence[Picture]], list[float]]
) -> list[float]:
    def recall() -> dict[str, float]:
        with _database() as db:
            return dict(db.execute("SELECT image, value FROM entropy WHERE kind = ? AND model = ?", (kind, model)))

    known = ranks.lead(recall)  # one rank alone touches the file, which may be on a network
    missing = list({picture.digest: picture for picture in pictures if picture.digest not in known}.values())
    if missing:
        log.info(f"Measuring the {kind} entropy of {len(missing):,} new images")
    for start in track(range(0, len(missing), BATCH * ranks.SIZE), f"{kind} entropy"):
        mine = ranks.share(batch := missing[start : start + BATCH * ranks.SIZE])
        fresh = dict(
            zip((picture.digest for picture in batch), ranks.unite(compute(mine) if mine else []), strict=True)
        )
        known |= fresh
        if ranks.RANK == 0:
            with _database() as db:
                db.executemany("REPLACE INTO entropy VALUES (?,?,?,?)", [(kind, model, *row) for row in fresh.items()])
    return [known[picture.digest] for picture in pictures]


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(cache_folder() / "entropies.sqlite", timeout=60)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS entropy (kind, model, image, value, PRIMARY KEY (kind, model, image))")
        yield db
