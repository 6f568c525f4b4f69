"""Every setting, once. Each field is a recipe key, a flag and a Python keyword."""

import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from fastgrpo.errors import UserError, suggest

DEFAULT_MAX_PIXELS = 512 * 512
# Other trainers' names, whose nearest spelling among ours would mislead.
OURS_FOR = {
    **dict.fromkeys(("batch_size", "rollout_batch_size"), "questions"),
    **dict.fromkeys(("num_generations", "n"), "rollouts"),
    **dict.fromkeys(("max_completion_length", "max_response_length"), "max_new_tokens"),
    **{"learning_rate": "lr", "kl_coef": "beta", "output_dir": "out", "train_files": "data", "report_to": "log_to"},
    **{"save_steps": "save_every", "save_freq": "save_every", "per_device_train_batch_size": "micro_batch_tokens"},
}


def _one_or_many(value: Any) -> list[Any]:
    match value:
        case [Mapping(), *_] | [_, int() | float()]:  # rows of data, or a reward and its weight
            return [value]
        case [*several]:
            return several
    return [value]


def _address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("write it as http://HOST:PORT/v1")
    if "@" in parts.netloc or parts.query:
        raise ValueError("it is saved with the results, so put any key in the environment instead")
    return url


BenchmarkName = Literal["mathvision", "mathverse", "mathvista", "mm-math", "wemath", "dynamath", "mmvet", "geometry3k"]
Address = Annotated[str, AfterValidator(_address)]
Precision = Literal["auto", "bf16", "fp32"]
Several = Annotated[list[Any], BeforeValidator(_one_or_many)]
Name = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]


def setting(default: Any, description: str, **bounds: Any) -> Any:
    return Field(default, description=description, **bounds)


def inherited(owner: type[BaseModel], key: str) -> Any:
    return owner.model_fields[key]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def resolve(cls, recipe: str | Path | None = None, /, **overrides: Any) -> Self:
        """The recipe's values under the overrides, or a `UserError` that lists every mistake."""
        values = {**(read_toml(find_toml(recipe, "recipes")) if recipe else {}), **overrides}
        try:
            return cls(**{key.replace("-", "_"): value for key, value in values.items()})
        except ValidationError as error:
            raise UserError("\n".join(cls._explain(problem) for problem in error.errors())) from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        if not problem["loc"]:
            return str(problem["ctx"]["error"])
        key = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            return f"Unknown setting '{key}'.{suggest(OURS_FOR.get(key, key), cls.model_fields)}"
        if problem["type"] == "missing":
            return f"{flag(key)} is required: {cls.model_fields[key].description}"
        if problem["type"] == "value_error":  # without the value, which may hold a key
            return f"{flag(key)}: {problem['ctx']['error']}."
        return f"{flag(key)} {problem['input']!r}: {problem['msg']}."


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def find_toml(name: str | Path, shipped: str, start: Path = Path()) -> Path:
    """The file of that path, or else one of that bare name in a folder that ships with us."""
    package = Path(__file__).parent
    ours = (root / shipped / f"{name}.toml" for root in (package, package.parents[1]))  # a wheel, or a checkout
    return next((path for path in (start / name, *ours) if path.is_file()), start / name)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        hint = ". docs/migrating.md turns other trainers' settings into ours." * (path.suffix in (".yaml", ".yml"))
        raise UserError(f"Cannot read {path} as TOML: {error}{hint}") from None


class HardwareSettings(Settings):
    device: str = setting("auto", "a torch device; auto takes a CUDA GPU if there is one")
    precision: Precision = setting("auto", "of matrix products; auto takes bf16 where the hardware has it")


class ModelSettings(HardwareSettings):
    """Which model, and how it runs."""

    model: Name = setting(..., "a model folder, an adapter folder or a hub id")
    max_pixels: int | None = setting(
        None, f"most pixels in one image; by default what the model was tuned with, or {DEFAULT_MAX_PIXELS}",
        ge=64 * 64,
    )  # fmt: skip
    max_prompt_tokens: int = setting(4096, "longest prompt, image tokens included", ge=1)
    feature_cache_mb: int = setting(1024, "host memory for a frozen vision encoder's outputs", ge=0)
    trust_remote_code: bool = setting(False, "run the Python code that comes with the model")
    seed: int = setting(0, "decides the order of questions and every sample", ge=0, lt=2**63)


class DataSettings(Settings):
    """Which questions."""

    data: Several = setting(..., "a file, folder or hub id of questions; repeat it to mix several", min_length=1)
    limit: int | None = setting(None, "use only the first N rows of each source", ge=1)
    columns: Several = setting([], "ROLE=COLUMN, for a column under another name; repeat it for several")
    video_frames: int = setting(8, "evenly spaced frames that stand for a video", ge=1, le=1024)


class SamplingSettings(Settings):
    """How responses are drawn."""

    rollouts: int = setting(1, "responses to each question", ge=1)
    temperature: float = setting(0.0, "0 is greedy, the default for one rollout; else 1", ge=0)
    max_new_tokens: int = setting(1024, "longest response", ge=1)
    min_new_tokens: int = setting(0, "hold back the stop token for this long, for benchmarks", ge=0)
    sample_batch: int | None = setting(
        None, "responses generated at once; by default 64 on a CPU and 256 on a GPU", ge=1
    )
    cuda_graphs: bool = setting(True, "on a GPU, replay decoding steps as CUDA graphs")

    @model_validator(mode="before")
    @classmethod
    def _sample_when_several(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"temperature": 1.0, **values} if str(values.get("rollouts", 1)) != "1" else values

    @model_validator(mode="after")
    def _lengths_agree(self) -> Self:
        if self.min_new_tokens > self.max_new_tokens:
            raise ValueError("--min-new-tokens is above --max-new-tokens.")
        return self


class ComplexitySettings(Settings):
    """How images are measured."""

    complexity: Literal["both", "texture", "semantic"] = setting("both", "the entropies that make up H")
    complexity_model: Name = setting("google/vit-base-patch16-224", "classifier for semantic entropy")


class MethodSettings(ComplexitySettings):
    """FAST-GRPO. Each component can be switched off alone; `method = "grpo"` switches off all three."""

    method: Literal["fast", "grpo"] = setting(
        "fast", "grpo changes three defaults: no schedule, no length reward, fixed KL"
    )
    schedule: Literal["slow-to-fast", "continuous", "fast-to-slow", "dynamic", "none"] = setting(
        "slow-to-fast", "which groups reach the update"
    )
    forecast: Literal["off", "history", "neighbours", "thrifty"] = setting(
        "off", "draw the questions that the schedule is likely to keep; see docs/studies.md"
    )
    drop_easy: float = setting(0.25, "a schedule drops as Easy an S_ext up to this", ge=0, le=1)
    drop_hard: float = setting(0.75, "a schedule drops as Hard an S_ext from this", ge=0, le=1)
    length_reward: Literal["fast", "kimi", "cosine", "dast", "pilot-lengthy", "pilot-short", "none"] = setting(
        "fast", "the thinking reward r_t, or a baseline in its place"
    )
    length_weight: float = setting(0.5, "weight of the length reward", ge=0)
    format_weight: float = setting(0.5, "weight of the format reward", ge=0)
    difficulty: Literal["product", "sum", "extrinsic", "image"] = setting(
        "product", "S_d is S_ext times H, their weighted sum, S_ext alone or H alone"
    )
    alpha: float = setting(0.5, "weight of S_ext in the sum", ge=0, le=1)
    percentile: float = setting(80.0, "percentile of S_d from which a question is hard", ge=0, le=100)
    kl: Literal["difficulty", "fixed"] = setting("difficulty", "a KL weight per question, or one for all")
    beta: float = setting(0.01, "the fixed KL weight; 0 needs no reference model", ge=0)
    beta_min: float = setting(0.001, "KL weight of a question that is never answered", ge=0)
    beta_max: float = setting(0.03, "KL weight of a question that is always answered", ge=0)
    std_floor: float = setting(0.1, "least divisor of the advantage", gt=0)

    @model_validator(mode="before")
    @classmethod
    def _plain_grpo(cls, values: dict[str, Any]) -> dict[str, Any]:
        plain = {"schedule": "none", "length_reward": "none", "kl": "fixed"}
        return {**plain, **values} if values.get("method") == "grpo" else values

    @model_validator(mode="after")
    def _bounds_agree(self) -> Self:
        if self.beta_min > self.beta_max:
            raise ValueError("--beta-min is above --beta-max.")
        if self.drop_easy >= self.drop_hard:
            raise ValueError("--drop-easy must be below --drop-hard.")
        if self.kl != "fixed" and self.beta != type(self).model_fields["beta"].default:
            raise ValueError("--beta needs --kl fixed; otherwise set --beta-min and --beta-max.")
        return self

    @property
    def needs_complexity(self) -> bool:
        return (self.length_reward == "fast" and self.difficulty != "extrinsic") or self.needs_neighbours

    @property
    def needs_neighbours(self) -> bool:
        return self.forecast in ("neighbours", "thrifty")

    @property
    def needs_reference(self) -> bool:
        return (self.beta if self.kl == "fixed" else self.beta_max) > 0


class RunSettings(DataSettings, ModelSettings):
    """A job that fills a folder."""

    out: Path = setting(..., "folder for the results; the same command resumes there")


class TuningSettings(RunSettings):
    """What the warm start and reinforcement learning have in common."""

    steps: int | None = setting(None, "updates; by default enough for --epochs", ge=1)
    epochs: float = setting(1.0, "passes over the data, when --steps is not given", gt=0)
    questions: int = setting(4, "questions in one step, over all ranks", ge=1)
    lr: float = setting(5e-6, "learning rate; the default is ten times higher with LoRA", gt=0)
    weight_decay: float = setting(0.01, "of AdamW", ge=0)
    max_grad_norm: float = setting(1.0, "gradients are clipped to this norm", gt=0)
    lora_rank: int = setting(0, "train LoRA adapters of this rank; 0 trains the weights themselves", ge=0)
    four_bit: bool = setting(False, "hold the language model's frozen matrices in 4 bits, under LoRA")
    train_vision: bool = setting(False, "train the vision encoder and its connector too")
    gradient_checkpointing: bool = setting(False, "recompute activations to save memory")
    micro_batch_tokens: int | None = setting(
        None, "tokens in one backward pass; by default 768 on a CPU and 4096 on a GPU", ge=1
    )
    save_every: int = setting(10, "steps between checkpoints", ge=1)
    dry_run: bool = setting(False, "print the resolved settings and the memory needed, and read no weights")
    log_to: Annotated[list[Literal["tensorboard", "wandb"]], BeforeValidator(_one_or_many)] = setting(
        [], "tensorboard or wandb, to send the metrics there too; repeat it for both"
    )

    @model_validator(mode="before")
    @classmethod
    def _lora_learns_faster(cls, values: dict[str, Any]) -> dict[str, Any]:
        lora = str(values.get("lora_rank", 0)) != "0"
        return {"lr": 10 * cls.model_fields["lr"].default, **values} if lora else values

    @model_validator(mode="after")
    def _four_bits_are_frozen(self) -> Self:
        if self.four_bit and not self.lora_rank:
            raise ValueError("--four-bit weights cannot be trained themselves. Add --lora-rank 16.")
        return self

    def step_count(self, rows: int) -> int:
        return self.steps or math.ceil(self.epochs * rows / self.questions)

    def with_steps(self, rows: int) -> Self:
        return self.model_copy(update={"steps": self.step_count(rows)})


class SftSettings(TuningSettings):
    lr: float = setting(1e-4, "peak learning rate; the default is ten times higher with LoRA", gt=0)
    save_every: int = setting(100, "steps between checkpoints", ge=1)


class TrainSettings(MethodSettings, SamplingSettings, TuningSettings):
    rollouts: int = setting(8, "responses to each question: the group size G", ge=2)
    temperature: float = setting(1.0, "of sampling, and of every log-probability in the loss", gt=0)
    max_new_tokens: int = setting(512, "longest response; one cut off here earns nothing", ge=1)
    reward: Several = setting([], "a custom reward, FILE.py:FUNCTION[:WEIGHT]; repeat it for several")
    keep_rollouts: int = setting(200, "most steps whose rollouts are saved; a longer run saves every nth", ge=0)
    vllm: Address | None = setting(None, "sample on the vLLM server at this address")
    importance_cap: float = setting(2.0, "largest weight that corrects a token sampled by vLLM", ge=1)


class JudgeSettings(HardwareSettings):
    """A model that reads responses, and how endpoints are called."""

    judge: Name | None = setting(None, "a judge: a model folder or hub id, or its name at --judge-endpoint")
    judge_endpoint: Address | None = setting(None, "an OpenAI-compatible address; its key is FASTGRPO_JUDGE_API_KEY")
    judge_tokens: int = setting(256, "longest reply of the judge; raise it for one that thinks first", ge=1)
    concurrency: int = setting(8, "requests to an endpoint at once", ge=1, le=1024)
    timeout: float = setting(300.0, "seconds to wait for an endpoint's reply, in each of three tries", gt=0)

    @model_validator(mode="after")
    def _judge_is_named(self) -> Self:
        if self.judge_endpoint and not self.judge:
            raise ValueError("--judge-endpoint needs --judge, the name of the model there.")
        return self


class EvalSettings(JudgeSettings, SamplingSettings, RunSettings):
    data: Several = setting([], "a file, folder or hub id of questions; with --benchmark, a local copy of it")
    benchmark: Annotated[list[Literal[BenchmarkName, "all"]], BeforeValidator(_one_or_many)] = setting(
        [], f"{', '.join(get_args(BenchmarkName))} or all; repeat it for several"
    )
    prompt: Literal["benchmark", "training"] = setting("benchmark", "a benchmark's own prompt, or that of training")
    endpoint: Address | None = setting(
        None, "an OpenAI-compatible address that serves --model; its key is FASTGRPO_API_KEY"
    )
    tiers: Name | None = setting(None, "a base model, or its evaluation, whose pass rates decide the tiers")

    @model_validator(mode="after")
    def _has_questions(self) -> Self:
        if not self.data and not self.benchmark:
            raise ValueError("Give --data or --benchmark.")
        if self.benchmark and self.columns:
            raise ValueError("--columns does not apply to a benchmark, whose columns are known.")
        return self

    @property
    def is_suite(self) -> bool:
        return len(self.benchmark) > 1 or "all" in self.benchmark


class StudySettings(Settings):
    out: Path = inherited(RunSettings, "out")
    seeds: Annotated[list[int], BeforeValidator(lambda v: v if isinstance(v, list | tuple | range) else [v])] = setting(
        [], "the seeds to run, in place of the study's"
    )
    scale: Name | None = setting(None, "a scale file, or the name of one that ships, in place of the study's")
    jobs: int | None = setting(None, "runs at once, in place of the study's; 0 is one for each core", ge=0)
    dry_run: bool = setting(False, "check the settings of every run, and list them")


class ReportSettings(Settings):
    out: Path | None = setting(None, "the HTML file; by default report.html in the first folder")


class AskSettings(SamplingSettings, ModelSettings):
    image: Several = setting([], "an image file; repeat it for several")
    video: Several = setting([], "a video file; repeat it for several")
    video_frames: int = inherited(DataSettings, "video_frames")


class GradeSettings(DataSettings):
    strict: bool = setting(False, "read only an answer block or a box, as training does")
    benchmark: BenchmarkName | None = setting(None, "score by this benchmark's rule instead of ours")


class PassRateSettings(SamplingSettings):
    rollouts: int = setting(8, "responses to each question", ge=2)
    temperature: float = setting(1.0, "of sampling", gt=0)


class DifficultySettings(ComplexitySettings, PassRateSettings, DataSettings, ModelSettings):
    model: Name = setting("", "a model whose pass rate is measured too")


class CurateSettings(PassRateSettings, RunSettings):
    out: Path = setting(..., "a .jsonl file for the questions that are kept")
    test: Several = setting([], "questions to keep out, and to report shared images with")

    @model_validator(mode="after")
    def _writes_json_lines(self) -> Self:
        if self.out.suffix != ".jsonl":
            raise ValueError("--out must end in .jsonl.")
        return self


class DemoSettings(HardwareSettings):
    out: Path = setting(Path("runs/demo"), "folder for the results; the same command resumes there")
    seed: int = inherited(ModelSettings, "seed")
    model: Name = setting("HuggingFaceTB/SmolVLM-256M-Instruct", "the model to start from")
