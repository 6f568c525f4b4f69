"""Small copies of images beside saved responses, so that a folder can be read without its data."""

from pathlib import Path

from fastgrpo.data.question import Question
from fastgrpo.folders import writing

SIDE = 1024  # enough for a judge to read a diagram


def save_previews(question: Question, folder: Path) -> list[str]:
    """Returns the names to save with the question."""
    for picture in question.images:
        if not (path := preview_path(folder, picture.digest)).exists():
            image = picture.open()
            image.thumbnail((SIDE, SIDE))
            path.parent.mkdir(exist_ok=True)
            with writing(path) as draft:
                image.save(draft, "WEBP", quality=85, method=0)
    return [picture.digest for picture in question.images]


def preview_path(folder: Path, name: str) -> Path:
    # The name is read back from a file, and must not lead out of the folder.
    return folder / "previews" / f"{Path(name).name}.webp"
