"""The rows of one file, each with its place in it. Numbers in text formats stay as they were typed."""

import csv
import datetime
import gzip
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

from fastgrpo.data.columns import Columns, spelling
from fastgrpo.errors import UserError

Rows = Iterator[tuple[str, Any]]  # a row that cannot be read is a UserError in place of its cells

MAX_ROW_CHARACTERS = 64 * 2**20
SAMPLE = 2**20
DIALECT_SAMPLE = 2**14
HEADER_SEARCH = 50  # rows
DAY_WITHOUT_YEAR = "#DATE"
IMAGE_NAME = re.compile(r"data:image/|.{1,300}\.(?:png|jpe?g|webp|gif|bmp|tiff?)\W{0,3}$", re.I)


class Typed(str):
    """A JSON number as it was written, so that 1.50 keeps its zero."""

    __slots__ = ()


def untyped(value: Any) -> Any:
    """With every such number a number again."""
    match value:
        case Typed():
            return float(value)
        case dict():
            return {key: untyped(item) for key, item in value.items()}
        case list():
            return [untyped(item) for item in value]
    return value


_decode = json.JSONDecoder(parse_float=Typed, strict=False).decode


def read_json_lines(path: Path, columns: Columns) -> Rows:
    with _text(path) as file:
        for number, line in enumerate(_lines(file), 1):
            if line.strip():
                try:
                    yield f"line {number}", _decode(line)
                except (ValueError, RecursionError) as error:
                    if line.lstrip().startswith("[") and number == 1:
                        break
                    yield (
                        f"line {number}",
                        UserError(f"is not JSON ({getattr(error, 'msg', error)}). Put one object on each line."),
                    )
        else:
            return
    yield from read_json(path, columns)


def read_json(path: Path, columns: Columns) -> Rows:
    """A list of rows, an object with one such list in it, or rows keyed by their id."""
    with _text(path) as file:
        text = file.read()
    try:
        document = _decode(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":  # `datasets` writes JSON Lines under this extension
            yield from read_json_lines(path, columns)
            return
        raise UserError(f"line {error.lineno} is not JSON ({error.msg}). Correct it.") from None
    if isinstance(document, dict):
        lists = [
            value for value in document.values() if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        if columns.is_header(document):
            document = [document]
        elif len(lists) == 1:
            (document,) = lists
        else:
            for key, row in document.items():
                keyed = isinstance(row, dict) and not columns.find(tuple(row))["id"]
                yield f"entry '{key}'", {"id": key, **row} if keyed else row
            return
    yield from numbered(document if isinstance(document, list) else [document])


def read_parquet(path: Path, columns: Columns) -> Rows:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, buffer_size=SAMPLE, pre_buffer=False) as file:
        yield from numbered(row for batch in file.iter_batches(64) for row in batch.to_pylist())


def read_csv(path: Path, columns: Columns) -> Rows:
    from clevercsv import Detector

    csv.field_size_limit(MAX_ROW_CHARACTERS)
    with _text(path) as file:
        # The header is the best sample: the cells below it may be full of other separators.
        sample = file.read(DIALECT_SAMPLE).replace("\0", "")
        headers = (line for line in sample.splitlines() if columns.is_header(re.split("[,;\t|]", line)))
        dialect = Detector().detect(next(headers, sample), delimiters=",;\t|")
        file.seek(0)
        # Only the separator is taken from it: here backslashes are LaTeX, and apostrophes are primes.
        # Strict, because an unclosed quote would swallow the rows after it.
        reader = csv.reader(
            _lines(file), delimiter=(dialect and dialect.delimiter) or ",", skipinitialspace=True, strict=True
        )
        try:
            yield from _table(reader, columns)
        except csv.Error as error:
            raise UserError(
                f"line {reader.line_num} has a misplaced quote ({error}). Double each quote inside a quoted cell."
            ) from None


def read_workbook(path: Path, columns: Columns) -> Rows:
    """Every visible sheet that has our header."""
    import openpyxl

    book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    found, first = False, []
    with ZipFile(path) as archive:
        pasted = any(name.startswith("xl/media/") for name in archive.namelist())
    for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
        sheet.reset_dimensions()  # some programs record them wrongly
        rows = [[_shown(cell.value, cell.number_format or "") for cell in row] for row in sheet.iter_rows()]
        first += rows[:1]
        if any(map(columns.is_header, rows[:HEADER_SEARCH])):
            found = True
            if pasted and not any(IMAGE_NAME.match(cell) for row in rows for cell in row):
                raise UserError("its pictures are pasted in. Save them as files, and name those in an image column.")
            yield from ((f"sheet '{sheet.title}', {place}", row) for place, row in _table(rows, columns))
    book.close()
    if not found:
        raise _no_header(first)


READERS: dict[str, Callable[[Path, Columns], Rows]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".jsonl.gz"), read_json_lines),
    **dict.fromkeys((".csv", ".tsv"), read_csv),
    **{".json": read_json, ".parquet": read_parquet, ".xlsx": read_workbook},
}


def reader_for(path: Path) -> Callable[[Path, Columns], Rows] | None:
    return next((reader for suffix, reader in READERS.items() if path.name.lower().endswith(suffix)), None)


def numbered(rows: Iterable[Any]) -> Rows:
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def _text(path: Path) -> IO[str]:
    from charset_normalizer import from_bytes

    raw = gzip.GzipFile(path) if path.suffix == ".gz" else path.open("rb")
    sample = raw.read(SAMPLE)
    raw.seek(0)
    whole_lines = sample if len(sample) < SAMPLE else sample[: sample.rfind(b"\n") // 2 * 2 or SAMPLE]
    guess = from_bytes(
        whole_lines, cp_isolation=["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"], threshold=1.0
    ).best()
    encoding = guess.encoding if guess and guess.encoding != "utf_8" else "utf-8-sig"
    return io.TextIOWrapper(raw, encoding, newline="")


def _lines(file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise UserError(
                f"line {number} has over {MAX_ROW_CHARACTERS:,} characters. Keep images in files of their own."
            )
        yield line


def _table(rows: Iterable[Sequence[str]], columns: Columns) -> Rows:
    """Titles above the header, blank rows and repeats of the header are not data."""
    header: list[str] = []
    above: list[list[str]] = []
    for place, row in numbered(rows):
        cells = [cell.strip() for cell in row]
        if not header and columns.is_header(cells):
            header = cells
            names = [spelling(name) for name in header if name]
            if doubled := [
                name
                for ours in columns.find(tuple(header)).values()
                for name in ours
                if names.count(spelling(name)) > 1
            ]:
                raise UserError(f"{place} names the column '{doubled[0]}' twice. Rename one.")
        elif not header:
            above.append(cells)
            if len(above) == HEADER_SEARCH:
                break
        elif any(cells) and cells != header:
            if any(cells[len(header) :]):
                yield (
                    place,
                    UserError(
                        f"has {len(cells)} cells under {len(header)} columns. Quote the cell that holds the separator."
                    ),
                )
            else:
                yield (
                    place,
                    {name: cell for name, cell in zip(header, cells + [""] * len(header), strict=False) if name},
                )
    if not header:
        raise _no_header(above)


def _no_header(first: Sequence[Any]) -> UserError:
    start = f" It starts with {first[0]!r:.200}." if first else ""
    return UserError(
        f"no row names its columns.{start} Call them question and answer, "
        "or use --columns question=COLUMN --columns answer=COLUMN."
    )


def _shown(value: Any, number_format: str) -> str:
    """A cell as its author sees it, except that no digit is rounded away."""
    if isinstance(value, bool) or not isinstance(value, int | float | datetime.time | datetime.datetime):
        return "" if value is None else str(value)
    if isinstance(value, datetime.time):
        return value.strftime(
            "%I:%M %p" if "AM/PM" in number_format else "%H:%M:%S" if value.second else "%H:%M"
        ).removeprefix("0")
    if isinstance(value, datetime.datetime):
        # A spreadsheet turns a typed 1/2 into a day without a year.
        return DAY_WITHOUT_YEAR if "y" not in number_format.lower() else value.isoformat(" ").removesuffix(" 00:00:00")
    percent = "%" * ("%" in number_format)
    number = f"{value * 100 if percent else value:.15g}"
    digits, _, places = number_format.split(";")[0].partition(".")
    padded = f"{float(number):0{len(digits) * (set(digits) == {'0'} and not places)}.{places.count('0')}f}"
    return (padded if float(padded) == float(number) and len(padded) > len(number) else number) + percent
