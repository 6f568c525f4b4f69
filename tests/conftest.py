from functools import cache

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.register_profile("long", deadline=None, database=None, max_examples=3000)
settings.load_profile("seeded")

SMALL = {"max_pixels": 128 * 128, "precision": "fp32", "device": "cpu"}


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTGRPO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The folder of a family's tiny model."""
    import tiny

    return cache(lambda family="idefics3": tiny.build(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    import tiny

    return tiny.classifier(tmp_path_factory.mktemp("classifier"))


@pytest.fixture(scope="session")
def warm_model(model, tmp_path_factory):
    """A tiny model that writes the format, and guesses 0 or 1."""
    import fastgrpo

    rows = [{"question": "Number 0?", "answer": a, "solution": s} for a in "01" for s in ("Hm.", "Let me see.")]
    import tiny

    rows += [row | {"image": tiny.encoded(tiny.noise(0))} for row in rows]
    out = tmp_path_factory.mktemp("warm")
    return str(fastgrpo.sft(model=model(), data=rows, out=out, steps=60, questions=8, lr=1e-2, **SMALL))


@pytest.fixture
def options(model, classifier, tmp_path):
    """Settings for a quick run."""
    import tiny

    run = {"model": model(), "data": tiny.rows(6), "out": tmp_path / "run", "complexity_model": classifier}
    return run | SMALL | {"steps": 2, "questions": 2, "rollouts": 4, "max_new_tokens": 24, "lr": 1e-3}


@pytest.fixture
def load():
    from fastgrpo.policy.loading import load_policy
    from fastgrpo.settings import ModelSettings

    return lambda folder, **options: load_policy(ModelSettings(model=folder, **SMALL | options))
