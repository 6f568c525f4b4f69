import json

import pytest
import tiny

import fastgrpo
from fastgrpo import UserError
from fastgrpo.data.reading import read_questions
from fastgrpo.settings import DataSettings

COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)]


def read(folder, *rows, **options):
    (folder / "rows.jsonl").write_text("".join(json.dumps({"answer": "1"} | row) + "\n" for row in rows))
    return read_questions(DataSettings(data=folder / "rows.jsonl", **options))


def colours(pictures):
    return [tuple(255 * (value > 127) for value in picture.open().getpixel((9, 9))) for picture in pictures]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.webm", "libvpx"), ("a.avi", "mpeg4"), ("a.mkv", "libx264")]
)
def test_frames_are_evenly_spaced_and_timed(tmp_path, name, codec):
    tiny.film(tmp_path / name, COLOURS, codec=codec)
    (question,) = read(tmp_path, {"question": "What happens?", "videos": [name]}, video_frames=4)
    assert colours(question.images) == COLOURS and question.images[0].size == (96, 64)
    assert question.text.endswith("Frame at 1.2 s:<image>\nFrame at 1.7 s:<image>\nWhat happens?")


def test_markers_place_videos_among_images_and_a_short_video_keeps_all_its_frames(tmp_path):
    tiny.film(tmp_path / "a.mp4", COLOURS[:2], frames_each=1)
    tiny.Image.new("RGB", (20, 20), COLOURS[2]).save(tmp_path / "a.png")
    row = {"video": "a.mp4", "image": "a.png"}
    placed, unplaced = read(tmp_path, row | {"question": "Does <video> show <image>?"}, row | {"question": "Well?"})
    assert colours(placed.images) == COLOURS[:3] and colours(unplaced.images) == [COLOURS[2], *COLOURS[:2]]


def test_bad_videos_are_named_by_row(tmp_path):
    whole = tiny.film(tmp_path / "a.mp4", COLOURS).read_bytes()
    (tmp_path / "cut.mp4").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "list.mp4").write_text(f"ffconcat version 1.0\nfile {tmp_path}/a.mp4\n")
    rows = [{"question": "What?", "video": name} for name in ("cut.mp4", "list.mp4", "absent.mp4")]
    rows += [{"question": "<video><video>", "video": "a.mp4"}, {"question": "What?", "clip": "a.mp4"}]
    with pytest.raises(UserError, match=r"(?s)damaged.*damaged.*does not exist.*2 <video> markers.*videos=clip"):
        read(tmp_path, *rows)


def test_a_video_trains_and_its_complexity_is_that_of_its_frames(options, tmp_path):
    rows = [{"question": "What?", "answer": "1", "video": tiny.film(tmp_path / "a.mp4", COLOURS).read_bytes()}]
    fastgrpo.train(
        **options | {"data": rows + tiny.rows(1), "steps": 1, "reward": tiny.varied, "complexity": "texture"}
    )
    groups = {len(g["previews"]): g for g in tiny.lines(options["out"] / "rollouts/step-000001.jsonl")}
    assert groups[8]["complexity"] < groups[1]["complexity"]  # flat colours against noise
    assert tiny.lines(options["out"] / "metrics.jsonl")[0]["sampler_gap"] < 1e-5
