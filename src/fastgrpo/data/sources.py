"""What `--data` can name, and the tables of rows that each stands for."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastgrpo.data.columns import Columns
from fastgrpo.data.formats import READERS, Rows, numbered, reader_for
from fastgrpo.errors import UserError

HUB_ID = re.compile(r"([\w.-]+/[\w.-]+)(?::([\w.-]+))?@(\w+)")


@dataclass(frozen=True)
class Table:
    name: str
    folder: Path  # where its image paths start
    rows: Rows


def tables(source: Any, columns: Columns) -> Iterator[Table]:
    if not isinstance(source, str | Path):
        yield Table("data", Path(), numbered(_in_memory(source)))
    elif (path := Path(source).expanduser()).exists():
        yield from _local(path, columns)
    elif (local := re.fullmatch(r"(.+)@(\w+)", str(source))) and Path(local[1]).is_dir():
        yield from _local(Path(local[1]), columns, split=local[2])
    elif hub := HUB_ID.fullmatch(str(source)):
        yield from _hub(hub[1], hub[2], hub[3], columns)
    else:
        raise UserError(f"There is no file or folder {source}. For a data set on the hub, write OWNER/NAME@SPLIT.")


def _local(path: Path, columns: Columns, split: str | None = None) -> Iterator[Table]:
    if path.is_file():
        if not (reader := reader_for(path)):
            raise UserError(f"{path} is in no known format. Save it as one of {', '.join(READERS)}.")
        yield Table(str(path), path.parent, reader(path, columns))
    elif (path / "dataset_dict.json").exists():
        saved = {state.parent.name: [state.parent] for state in sorted(path.glob("*/state.json"))}
        yield from _local(_choose(saved, split, path)[0], columns)
    elif (path / "state.json").exists():
        from datasets import load_from_disk

        yield Table(str(path), path, numbered(_in_memory(load_from_disk(str(path)))))
    else:
        for file in _choose(_splits(path), split, path):
            yield from _local(file, columns)


def _splits(folder: Path) -> dict[str, list[Path]]:
    """The data files nearest the top of a folder, by split. Shards of one split come together."""
    for pattern in ("metadata.*", "*", "data/*", "*/*", "*/*/*"):
        splits: dict[str, list[Path]] = {}
        for file in sorted(folder.glob(pattern)):
            if reader_for(file) and not re.match(r"[.~]|dataset_info", file.name):
                stem = re.sub(r"-\d+(?:-of-\d+.*)?$", "", file.name.partition(".")[0])
                splits.setdefault(file.parent.name if stem == "metadata" else stem, []).append(file)
        if splits:
            return splits
    raise UserError(f"{folder} holds no data file. Add a metadata.csv or metadata.jsonl with the questions.")


def _choose(splits: Mapping[str, list[Path]], split: str | None, folder: Path) -> list[Path]:
    """Never a guess between several: that is how a test set gets trained on."""
    if split in splits or (split is None and len(splits) == 1):
        return splits[split or next(iter(splits))]
    raise UserError(f"{folder} holds {', '.join(splits)}. Name one, as in {folder}@{next(iter(splits))}.")


def _hub(name: str, config: str | None, split: str, columns: Columns) -> Iterator[Table]:
    from datasets import load_dataset

    with _reaching(name):
        dataset = load_dataset(name, config, split=split)
    # Images that rows only name are other files of the same repository.
    folder = hub_files(name, ["images.zip", "*.png", "*.jpg", "*.jpeg"]) if _names_files(dataset, columns) else Path()
    yield Table(f"{name}@{split}", folder, numbered(_in_memory(dataset)))


def _names_files(dataset: Any, columns: Columns) -> bool:
    names = columns.find(tuple(dataset.column_names))["images"][:1]
    return any(
        "string" in str(dataset.features[name]) and "binary" not in str(dataset.features[name]) for name in names
    )


def hub_files(name: str, patterns: list[str] | None = None) -> Path:
    from huggingface_hub import snapshot_download

    with _reaching(name):
        return Path(snapshot_download(name, repo_type="dataset", allow_patterns=patterns))


@contextmanager
def _reaching(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the libraries have no one class for what can go wrong here
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"Cannot load the data set {name}. Give a local copy with --data. ({reason})") from error


def _in_memory(source: Any) -> Iterable[Any]:
    if hasattr(source, "features") and hasattr(source, "with_format"):  # a Dataset: its images stay encoded
        return (row for batch in source.with_format("arrow").iter(64) for row in batch.to_pylist())
    if hasattr(source, "itertuples"):  # a pandas DataFrame, whose missing cells come in several kinds
        return list(source.astype(object).where(source.notna(), None).to_dict("records"))
    if isinstance(source, Mapping) or not isinstance(source, Iterable) or hasattr(source, "to_dict"):
        raise UserError(
            f"data is a {type(source).__name__}. Give a path, a DataFrame, one split of a Dataset, or a list of dicts."
        )
    return source
