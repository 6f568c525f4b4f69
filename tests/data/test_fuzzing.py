"""Whatever a file holds, it is read or refused with a message."""

import csv
import gzip
import io
import json
from contextlib import suppress

import pandas as pd
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from fastgrpo import UserError
from fastgrpo.data.reading import digest, read_questions
from fastgrpo.report.maths import pieces
from fastgrpo.settings import DataSettings

PNG = tiny.encoded(tiny.noise(0, (8, 8)))
BITS = [*"[]{}()\"',;|\n\\$/ \0\ud800é²", "A.", "B.", "1", "9" * 5000, "<image>", "<image2>", "<video>", "\\boxed{"]
BITS += ["a.png", "data:image/png;base64,", "~/", "role", "\\frac", "^", "<answer>", "null"]
TEXT = st.lists(st.sampled_from(BITS), max_size=8).map("".join)
KEYS = st.sampled_from(["role", "content", "type", "text", "image", "bytes", "path", "ground_truth"])
CELLS = st.recursive(
    TEXT | st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["user", "text", "image", PNG]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
COLUMNS = st.sampled_from(["question", "answer", "images", "video", "choices", "A", "B", "unit", "solution", "id"])
ROWS = pd.DataFrame([{"question": f"Is {n}, é?", "answer": n} for n in range(3)])


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


FILES = {"csv": saved(ROWS.to_csv), "parquet": saved(ROWS.to_parquet), "xlsx": saved(ROWS.to_excel)}
FILES |= {"json": ROWS.to_json(orient="records").encode(), "jsonl": ROWS.to_json(orient="records", lines=True).encode()}
FILES |= {"jsonl.gz": gzip.compress(FILES["jsonl"], mtime=0), "png": PNG}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def read(source):
    questions = read_questions(DataSettings(data=source))
    assert digest(questions) and all(q.answer and q.prompt().count("<image>") == len(q.images) for q in questions)
    return questions


@given(st.dictionaries(COLUMNS, CELLS, max_size=3))
def test_any_cells(cells):
    with suppress(UserError):
        read([{"question": "Why?", "answer": "1", **cells}])


@pytest.mark.parametrize("kind", FILES)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4)), min_size=1, max_size=3))
def test_any_damage_to_a_file(folder, kind, edits):
    content = bytearray(FILES[kind])
    for share, cut, new in edits:
        start = int(share * len(content))
        content[start : start + cut] = new
    (path := folder / f"data.{kind}").write_bytes(content)
    with suppress(UserError):
        for question in read([{"question": "Why?", "answer": "1", "image": path}] if kind == "png" else path):
            assert all(picture.open().size == picture.size for picture in question.images)


@given(st.lists(st.text("ab1é,;|\t\"'\\\n ", min_size=1), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_a_table_gives_back_what_was_written(folder, texts, separator):
    rows = [(f"Q{text}?", f"{text}.".strip()) for text in texts]
    with (folder / "table.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("question", "answer"), *rows])
    assert [(question.text, question.answer) for question in read(folder / "table.csv")] == rows


@given(TEXT)
def test_any_response_can_be_shown(text):
    assert json.dumps(pieces(f"${text}$ {text}"))
