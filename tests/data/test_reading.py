import base64
import csv
import datetime
import io
import json
import tracemalloc
import zipfile

import datasets
import openpyxl
import pandas as pd
import pytest
import tiny
from PIL import Image

from fastgrpo import UserError
from fastgrpo.data import formats
from fastgrpo.data.reading import read_questions
from fastgrpo.settings import DataSettings

ANSWERS = ["007", "1.50", "None", "1/2", r"\frac{1}{2}", "1,000"]
ROWS = [{"question": f'Côté {n}; say "how far", A\'B?', "answer": a, "image": "a.png"} for n, a in enumerate(ANSWERS)]
EXPECTED = [(row["question"], row["answer"], [(90, 70)]) for row in ROWS]
PNG = tiny.encoded(tiny.noise(0))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "a.png").write_bytes(PNG)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read(data, **options):
    return read_questions(DataSettings(data=data, **options))


def seen(data, **options):
    return [(q.text, q.answer, [p.size for p in q.images]) for q in read(data, **options)]


def write(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


def table(separator=",", header=("question", "answer", "image"), above=()):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(
        [*above, header, *(r.values() for r in ROWS), ["", "", ""]]
    )
    return text.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", ",;\t")
def test_tables_as_people_save_them(folder, separator, encoding):
    text = table(separator, (" Question", "ANSWER", "Image Path"), above=[["Questions, spring term"], []])
    assert seen(write(folder / "q.CSV", text, encoding)) == EXPECTED


def test_every_format_gives_the_same_questions(folder):
    lines = "\n\n".join(map(json.dumps, ROWS))
    dataset = datasets.Dataset.from_list([row | {"image": {"bytes": PNG, "path": None}} for row in ROWS])
    dataset = dataset.cast_column("image", datasets.Image())
    dataset.to_parquet("q.parquet")
    datasets.DatasetDict(train=dataset, test=dataset.select([0])).save_to_disk("saved")
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    for row in [["My questions"], [], list(ROWS[0]), *(list(row.values()) for row in ROWS)]:
        (book["Data"] if "Data" in book else book.create_sheet("Data")).append(row)
    book.save("q.xlsx")
    (folder / "photos").mkdir()
    (folder / "photos/a.png").write_bytes(PNG)
    write(folder / "photos/metadata.csv", table(header=("question", "answer", "file_name")))
    sources = [ROWS, dataset, "q.parquet", "q.xlsx", "photos", "saved@train", "saved/train"]
    sources += [write(folder / "a.jsonl", lines, "utf-16"), write(folder / "b.json", lines)]
    sources += [
        write(folder / f"{n}.json", json.dumps(d)) for n, d in enumerate([ROWS, {"data": ROWS}, dict(enumerate(ROWS))])
    ]
    for source in sources:
        assert seen(source) == EXPECTED, source
    assert seen(["q.xlsx", ROWS], limit=2) == EXPECTED[:2] * 2
    with pytest.raises(UserError, match="holds test, train"):
        read("saved")


def test_a_hub_id_loads_its_split(folder, monkeypatch):
    (folder / "copy/data").mkdir(parents=True)
    for split, rows in (("train", ROWS), ("test", ROWS[:1])):
        dataset = datasets.Dataset.from_list([row | {"image": {"bytes": PNG, "path": None}} for row in rows])
        dataset.cast_column("image", datasets.Image()).to_parquet(f"copy/data/{split}-00000-of-00001.parquet")
    load = datasets.load_dataset
    monkeypatch.setattr(
        datasets, "load_dataset", lambda name, *a, **k: load({"owner/name": "copy"}[name], *a, **k, cache_dir="cache")
    )
    assert seen("owner/name@test") == seen("copy@test") == EXPECTED[:1]


def test_numbers_stay_as_typed(folder):
    (question,) = read(
        write(folder / "q.jsonl", '{"question": "?", "answer": 1.50, "choices": [1.50, 2], "level": 0.5}')
    )
    assert (question.answer, question.choices, question.columns["level"]) == ("1.50", ("1.50", "2"), 0.5)
    book = openpyxl.Workbook()
    book.active.append(["question", "answer"])
    cells = [
        (7, "000"),
        (1.5, "0.00"),
        (0.35, "0%"),
        (1.234, "0.0"),
        (12, "General"),
        (datetime.time(15, 5), "h:mm AM/PM"),
    ]
    for value, style in [*cells, (datetime.datetime(2020, 1, 2), "d-mmm")]:
        book.active.append(["?", value])
        book.active.cell(book.active.max_row, 2).number_format = style
    book.save("q.xlsx")
    assert [q.answer for q in read("q.xlsx", limit=6)] == ["007", "1.50", "35%", "1.234", "12", "3:05 PM"]
    with pytest.raises(UserError, match=r"row 8: .*into a date"):
        read("q.xlsx")


@pytest.mark.parametrize(
    "row",
    [
        {"problem": "<image>Find x.", "answer": "3", "images": [{"bytes": PNG, "path": "x.png"}]},
        {
            "prompt": [{"role": "user", "content": "<image>Find x."}],
            "reward_model": {"ground_truth": "3"},
            "images": [{"bytes": PNG}],
        },
        {
            "prompt": [
                {"role": "user", "content": [{"type": "image", "text": None}, {"type": "text", "text": "Find x."}]}
            ],
            "solution": "3",
            "image": PNG,
        },
        {"question": "<image>Find x.", "answer": r"\boxed{3}", "image": ["images/zipped.png"], "qid": "v1"},
        {
            "question": "<image1>Find x.<image2>",
            "answer": "3",
            "image": "data:image/png;base64," + base64.b64encode(PNG).decode(),
        },
    ],
    ids=["EasyR1", "verl", "TRL", "ViRL39K", "MathVision"],
)
def test_the_layouts_of_other_trainers(row):
    with zipfile.ZipFile("images.zip", "w") as archive:
        archive.writestr("images/zipped.png", PNG)
    datasets.Dataset.from_list([row]).to_parquet("q.parquet")
    assert seen("q.parquet") == [("<image>Find x.", "3", [(90, 70)])]


@pytest.mark.parametrize("cell", ['["3", "4 m"]', "['3', '4 m']", "3 | 4 m", "A. 3; B. 4 m", "(A) 3 (B) 4 m", "3\n4 m"])
def test_choices_and_images_in_one_cell(cell):
    (question,) = read([{"question": "?", "answer": "3", "options": cell, "images": "a.png; a.png"}])
    assert question.choices == ("3", "4 m") and len(question.images) == 2
    assert question.prompt().startswith("<image><image>?\n(A) 3\n(B) 4 m\nWork through")


def test_other_names_are_mapped_and_never_dropped_in_silence():
    rows = [{"Frage": "?", "Lösung": "1", "Bild": "a.png"}]
    assert seen(rows, columns=["question=frage", "answer=Lösung", "images=Bild"]) == [("?", "1", [(90, 70)])]
    with pytest.raises(UserError, match="'Bild' seems to hold an image"):
        read(rows, columns=["question=frage", "answer=Lösung"])
    with pytest.raises(UserError, match="--columns names 'Einheit'"):
        read(ROWS, columns=["unit=Einheit"])


def test_an_early_mistake_does_not_wait_for_a_long_file(folder, monkeypatch):
    monkeypatch.setattr("fastgrpo.data.problems.PATIENCE", -1)
    bad = ROWS[0] | {"answer": " "}
    path = write(folder / "q.jsonl", "\n".join(map(json.dumps, [bad, *ROWS[:1] * 200, bad])))
    with pytest.raises(UserError, match=r"line 1: .*\n.*line 100: later rows have not been checked yet.$"):
        read(path)


def test_every_mistake_is_named_at_once(folder):
    (folder / "cut.png").write_bytes(PNG[:-500])
    (folder / "cut.jpg").write_bytes(tiny.encoded(tiny.noise(0), "JPEG")[:-500])
    Image.new("1", (10_000, 10_000)).save("huge.png")
    changes = [
        {"answer": " "},
        {"image": "absent.png"},
        {"image": "cut.png"},
        {"image": "cut.jpg"},
        {"image": "huge.png"},
    ]
    changes += [{"question": "<image><image>"}, {"image": "http://localhost/a.png"}, {}]
    path = write(folder / "q.jsonl", "\n".join([*(json.dumps(ROWS[0] | change) for change in changes), "{oops", "3"]))
    with pytest.raises(UserError) as error:
        read(path)
    causes = {
        1: "is empty",
        2: "does not exist",
        3: "damaged",
        4: "damaged",
        5: "80,000,000 pixels",
        6: "2 <image> markers",
    }
    causes |= {7: "nothing is fetched", 9: "not JSON", 10: "must be an object"}
    for message, (line, cause) in zip(str(error.value).splitlines(), causes.items(), strict=True):
        assert message.startswith(f"{path}, line {line}: ") and cause in message


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("q.csv", "question,answer\nHow many?,1\nAnd now?,1,000\nWhy?,2\n", "row 3: has 3 cells"),
        ("q.csv", 'question,answer\n"Open,1\nNext,2\n', "misplaced quote"),
        ("q.csv", "question,answer,Answer\n?,1,2\n", "twice"),
        ("q.csv", "a,b\n1,2\n", "no row names its columns"),
        ("q.csv", "question,answer\n", "has no rows"),
        ("q.parquet", "text", "cannot be read"),
        ("q.xlsx", "text", "cannot be read"),
        ("q.jsonl", '{"question": "' + "x" * 500, "line 1 has over 400 characters"),
    ],
)
def test_unusable_files_say_why(folder, monkeypatch, name, text, message):
    monkeypatch.setattr(formats, "MAX_ROW_CHARACTERS", 400)
    with pytest.raises(UserError, match=message):
        read(write(folder / name, text))


def test_embedded_images_do_not_stay_in_memory(folder):
    uris = (
        "data:image/png;base64," + base64.b64encode(tiny.encoded(tiny.noise(n, (150, 150)))).decode()
        for n in range(200)
    )
    path = write(
        folder / "q.jsonl", "\n".join(json.dumps({"question": "?", "answer": "1", "image": uri}) for uri in uris)
    )
    tracemalloc.start()
    questions = read(path)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < path.stat().st_size / 5
    assert questions[77].images[0].open().tobytes() == tiny.noise(77, (150, 150)).tobytes()


def test_a_request_for_a_box_is_not_contradicted():
    assert "boxed final answer" in read([{"question": r"Put it in \boxed{}.", "answer": "1"}])[0].prompt()


def test_a_column_for_each_option_or_image():
    (question,) = read([{"question": "?", "answer": "B", "A": "x", "B": "y", "C": "", "image": PNG, "image 2": PNG}])
    assert question.choices == ("x", "y") and len(question.images) == 2


def test_sources_with_different_names_mix():
    assert seen([[{"Frage": "?", "answer": "1"}], ROWS], columns="question=Frage") == [("?", "1", []), *EXPECTED]


def test_what_would_be_misread_is_refused(folder):
    book = openpyxl.Workbook()
    book.active.append(["question", "answer", "image"])
    book.active.append(["?", "1"])
    book.active.add_image(openpyxl.drawing.image.Image("a.png"), "C2")
    book.save("pasted.xlsx")
    (folder / "set").mkdir()
    (folder / "set/b.png").write_bytes(PNG)
    for data, message in (
        ("pasted.xlsx", "pasted in"),
        (write(folder / "set/q.csv", "question,answer,image\n?,1,b.png\n?,2,a.png"), "row 3: .*does not exist"),
        ([{"question": "?", "choices": ["cat", "dog"], "answer": 1}], "from 0 or from 1"),
        ([{"question": "?", "solution": "Add the two to get 5.", "result": "5"}], "no answer among"),
    ):
        with pytest.raises(UserError, match=message):
            read(data)


def test_a_folder_of_photos_is_found_and_another_is_pointed_to(folder):
    for name in ("photos", "scans"):
        (folder / name).mkdir()
        (folder / name / f"{name}.png").write_bytes(PNG)
    (question,) = read_questions(DataSettings(data=write(folder / "q.csv", "question,answer,photo\n?,1,photos.png")))
    assert question.images[0].read() == PNG
    with pytest.raises(UserError, match=r"write 'scans/scans.png'"):
        read_questions(DataSettings(data=write(folder / "q.csv", "question,answer,photo\n?,1,scans.png")))


def test_a_data_frame_is_read_with_its_gaps():
    frame = pd.DataFrame({"question": ["A?", "B?"], "answer": [3, 4], "image": ["a.png", None]}).convert_dtypes()
    assert [(q.answer, len(q.images)) for q in read_questions(DataSettings(data=frame))] == [("3", 1), ("4", 0)]
