"""Study files, read into the settings of every job that they call for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, StringConstraints

from fastgrpo.errors import UserError
from fastgrpo.settings import EvalSettings, Settings, SftSettings, StudySettings, TrainSettings, find_toml, read_toml

LABORATORY = "builtin:laboratory"
START = "start"
FolderName = Annotated[str, StringConstraints(pattern=r"^[a-zA-Z0-9][\w.-]*$")]


class Variant(Settings):
    """Any other key is a setting of `train`."""

    model_config = ConfigDict(extra="allow")
    budget: float = Field(1.0, gt=0)  # its share of the steps
    tier: Literal["easy", "medium", "hard"] | None = None  # it trains only on questions of this tier at the start


class Study(Settings):
    """A file's keys lie over those of its `scale`, which is another such file."""

    scale: str | None = None
    model: str = Field(description="the model to start from")
    seeds: list[int] = Field([0, 1, 2])
    jobs: int = Field(1, ge=0)
    recipe: str | None = None  # settings of `train`, under those given here
    warm_start: dict[str, Any] | None = None
    train: dict[str, Any] = Field({})
    eval: dict[str, Any] = Field(description="a table of the settings of eval")
    variants: dict[FolderName, Variant] = Field(min_length=1, description="a table for each variant")


@dataclass(frozen=True)
class Trial:
    """One variant at one seed."""

    name: str
    variant: Variant
    train: TrainSettings
    eval: EvalSettings


@dataclass(frozen=True)
class Plan:
    out: Path
    model: str
    jobs: int
    warm_start: SftSettings | None
    start: Sequence[EvalSettings]  # one for each seed
    trials: Sequence[Trial]
    studies: dict[str, list[str]]  # the variants of each


def make_plan(paths: Sequence[str | Path], settings: StudySettings) -> Plan:
    """Several studies share their warm start, and any variant that they have in common."""
    studies = {Path(path).stem: _read(path, settings.scale) for path in paths}
    study, variants = next(iter(studies.values())), dict[str, Variant]()
    for title, each in studies.items():
        if each.model_dump(exclude={"variants", "scale"}) != study.model_dump(exclude={"variants", "scale"}):
            raise UserError(f"{title} is at another scale than {next(iter(studies))}. Run them separately.")
        for name, variant in each.variants.items():
            if name in (START, "warm", "untrained") or variants.setdefault(name, variant) != variant:
                raise UserError(f"{title}: the name '{name}' is taken by something else. Rename that variant.")
    out, seeds = settings.out, list(dict.fromkeys(settings.seeds or study.seeds))
    model, warm = str(out / "untrained") if study.model == LABORATORY else study.model, None
    if study.warm_start is not None:
        warm = SftSettings.resolve(**study.warm_start | {"model": model, "out": out / "warm"})
        model = str(out / "warm" / "model")

    def folder(name: str, seed: int, job: str) -> Path:
        return out / name / f"seed-{seed}" / job

    def evaluation(name: str, seed: int, model: str) -> EvalSettings:
        where = {"model": model, "seed": seed, "out": folder(name, seed, "eval")}
        settings = EvalSettings.resolve(**study.eval | where)
        if name == START or settings.tiers or settings.rollouts == 1:
            return settings
        # By its own pass rates, every model would score much the same on each tier.
        return settings.model_copy(update={"tiers": str(folder(START, seed, "eval"))})

    trials = []
    for seed in seeds:
        for name, variant in variants.items():
            where = {"model": model, "seed": seed, "out": folder(name, seed, "train")}
            try:
                train = TrainSettings.resolve(study.recipe, **study.train | (variant.model_extra or {}) | where)
            except UserError as error:
                raise UserError(f"In the variant '{name}': {error}") from None
            trials.append(Trial(name, variant, train, evaluation(name, seed, str(train.out / "model"))))
    start = [evaluation(START, seed, model) for seed in seeds]
    jobs = study.jobs if settings.jobs is None else settings.jobs
    return Plan(out, study.model, jobs, warm, start, trials, {t: list(s.variants) for t, s in studies.items()})


def _read(name: str | Path, scale: str | None) -> Study:
    own = read_toml(path := find_toml(name, "studies"))
    under: dict[str, Any] = {}
    if scale or "scale" in own:
        under = read_toml(find_toml(scale or own["scale"], "studies/scales", Path() if scale else path.parent))
    values = under | {key: under.get(key, {}) | v if isinstance(v, dict) else v for key, v in own.items()}
    try:
        return Study.resolve(**values)
    except UserError as error:
        raise UserError(f"{path}: {error}".replace("--", "")) from None
