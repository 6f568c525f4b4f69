"""Output folders: whose they are, and writing to them so that a crash leaves nothing half done."""

import hashlib
import json
import os
import shutil
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from fastgrpo import ranks
from fastgrpo.errors import UserError, within_disk
from fastgrpo.progress import log
from fastgrpo.settings import RunSettings, TuningSettings, flag, read_toml

FORMAT = 1
NOTES = "fastgrpo.json"  # beside an exported model: how it was tuned
RESULTS = ("metrics.jsonl", "rollouts", "checkpoints", "model", "adapter", "responses.jsonl", "summary.json")
# These change how a job runs but not what it computes, or are compared by their content instead.
MAY_CHANGE = {
    *("out", "device", "precision", "save_every", "feature_cache_mb", "max_prompt_tokens", "sample_batch"),
    *("micro_batch_tokens", "gradient_checkpointing", "data", "limit", "columns", "model", "epochs", "tiers"),
    *("judge", "judge_endpoint", "judge_tokens", "concurrency", "timeout", "benchmark", "log_to"),
    *("vllm", "cuda_graphs", "trust_remote_code", "keep_rollouts"),
}


def cache_folder() -> Path:
    folder = Path(os.environ.get("FASTGRPO_CACHE") or user_cache_path("fast-grpo"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@dataclass(frozen=True)
class Job:
    """A folder that one of our commands has filled, or is filling."""

    folder: Path
    name: str
    command: str
    data_digest: str
    config: Mapping[str, Any]


def jobs_in(folders: Sequence[str | Path]) -> list[Job]:
    """The jobs in these folders and up to three levels below, oldest first within each."""
    found = []
    for folder in map(Path, folders):
        records = [path for depth in range(4) for path in folder.glob("*/" * depth + "run.json")]
        if not (records := [path for path in records if path.with_name("config.toml").exists()]):
            raise UserError(f"{folder} holds no results. Give the --out of an earlier command.")
        found += sorted(
            ((json.loads(p.read_bytes()), p.parent.resolve()) for p in records), key=lambda r: r[0]["began"]
        )
    if newer := [folder for record, folder in found if record["format"] > FORMAT]:
        raise UserError(f"A newer fast-grpo wrote {newer[0]}. Upgrade to read it.")
    root = os.path.commonpath([Path(folder).resolve().parent for folder in folders])
    if len(folders) == 1 and not Path(folders[0], "run.json").exists():
        root = str(Path(folders[0]).resolve())
    return [
        Job(
            folder,
            folder.relative_to(root).as_posix(),
            each["command"],
            each["data"],
            read_toml(folder / "config.toml"),
        )
        for folder, each in {folder: record for record, folder in found}.items()
    ]


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keep other jobs out of `folder`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another job is writing to {folder}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise UserError(f"Cannot write to --out {folder}: {error.strerror}.") from None
    with lock:
        yield


@contextmanager
def claim(
    settings: RunSettings, command: str, data_digest: str, rewards: Mapping[str, str] | None = None
) -> Iterator[None]:
    """Hold `settings.out` for this job. Results already there must be this same job's. `rewards` are digests too."""
    if len(set(ranks.gather(data_digest))) > 1:
        raise UserError("The ranks read different data. Give every node the same files.")
    with within_disk(settings.out), ranks.leading(_claim(settings, command, data_digest, rewards or {})):
        if not all(ranks.gather((settings.out / "run.json").exists())):
            raise UserError(f"Not every node sees {settings.out}. Put --out on a file system that they share.")
        yield


def config_text(settings: RunSettings) -> str:
    """The settings as a recipe."""
    return tomli_w.dumps(
        {key: _plain(value) for key, value in sorted(settings) if value is not None and key != "dry_run"}
    )


@contextmanager
def _claim(settings: RunSettings, command: str, data_digest: str, rewards: Mapping[str, str]) -> Iterator[None]:
    with holding(folder := settings.out):
        config = config_text(settings)
        identity = {"command": command, "data": data_digest, "model": model_digest(settings.model)}
        ours = (folder / "run.json").exists()
        if any((folder / name).exists() for name in (RESULTS if ours else (*RESULTS, "config.toml"))):
            changes = (
                _changes(folder, identity, rewards, tomllib.loads(config)) if ours else ["fast-grpo did not write them"]
            )
            if changes:
                raise UserError(
                    f"{folder} holds other results: {'; '.join(changes)}. Choose another --out"
                    + (", or give the same settings to resume." if ours else ".")
                )
        versions = {name: version(name) for name in ("fast-grpo", "torch", "transformers")}
        began = json.loads((folder / "run.json").read_bytes())["began"] if ours else datetime.now(UTC).isoformat()
        # What may change comes from "versions" on: the text before it names the run in Weights & Biases.
        record = {"format": FORMAT, **identity, "began": began, "versions": versions, "rewards": rewards}
        write_text(folder / "run.json", json.dumps(record, indent=2))
        write_text(folder / "config.toml", config)
        yield


def release_rewards(folder: Path) -> None:
    """Let the job resume with other code in its rewards."""
    record = json.loads((folder / "run.json").read_bytes())
    write_text(folder / "run.json", json.dumps(record | {"rewards": {}}, indent=2))


def is_finished(settings: TuningSettings) -> bool:
    """Whether the exported model is that of the last step."""
    notes = settings.out / "model" / NOTES
    if finished := notes.exists() and json.loads(notes.read_bytes())["steps"] == settings.steps:
        log.info(f"{settings.out} is already finished")
    return finished


def _changes(
    folder: Path, identity: Mapping[str, str], rewards: Mapping[str, str], config: Mapping[str, Any]
) -> list[str]:
    record, before = json.loads((folder / "run.json").read_bytes()), read_toml(folder / "config.toml")
    if record["format"] > FORMAT:
        return ["a newer fast-grpo wrote them"]
    if record["command"] != identity["command"]:
        return [f"they come from `{record['command']}`"]
    changes = [f"the {key} is not the same" for key in ("data", "model") if record[key] != identity[key]]
    edited = [name for name, code in record.get("rewards", {}).items() if rewards.get(name, code) != code]
    changes += [f"the code of the reward '{name}' is not the same" for name in edited]
    for key in sorted({*before, *config} - MAY_CHANGE):
        old, new = before.get(key, "unset"), config.get(key, "unset")
        if old != new and not (key == "steps" and new > old):
            changes.append(f"{flag(key)} was {old} and is now {new}")
    return changes


def _plain(value: Any) -> Any:
    """A setting as TOML can hold it. Objects given from Python are only named."""
    match value:
        case str() | int() | float():
            return value
        case Path():
            return str(value)
        case [function, int() | float() as weight]:
            return f"{_plain(function)}:{weight}"
        case list() if not (value and isinstance(value[0], Mapping)):
            return [_plain(item) for item in value]
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def model_digest(model: str) -> str:
    """Blocks from all through a local model's weights: training changes them, and copying does not."""
    digest = hashlib.sha256()
    files = sorted(path for path in Path(model).glob("*") if path.suffix in (".safetensors", ".bin"))
    for path in files:
        size = path.stat().st_size
        with path.open("rb") as weights:
            for block in range(512):
                weights.seek(size * block // 512)
                digest.update(weights.read(256))
    return digest.hexdigest()[:32] if files else model


def draft_of(target: Path) -> Path:
    return target.with_name(f".{target.name}.partial")


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A scratch folder that becomes `target` once it is whole."""
    draft, old = draft_of(target), target.with_name(f".{target.name}.old")
    shutil.rmtree(draft, ignore_errors=True)
    shutil.rmtree(old, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)  # the disk may be full
        raise
    if target.exists():
        target.rename(old)
    draft.rename(target)
    shutil.rmtree(old, ignore_errors=True)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A scratch file that becomes `path` once it is whole."""
    yield (draft := draft_of(path.with_name(f"{path.name}.{ranks.RANK}")))  # ranks may write the same preview
    draft.replace(path)


def write_text(path: Path, text: str) -> None:
    with writing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def json_lines(rows: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def append_lines(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(json_lines(rows))


def read_lines(path: Path) -> list[dict[str, Any]]:
    """The whole lines of a file that we append to, which a crash may have cut short."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def recover_lines(path: Path, keep: int | None = None) -> list[dict[str, Any]]:
    """The same, with the file cut back to them, ready for more."""
    rows = read_lines(path)[:keep]
    if path.exists():
        write_text(path, json_lines(rows))
    return rows
