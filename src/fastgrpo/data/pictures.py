"""From the images that a row names or holds to checked pictures, none of which stays in memory."""

import base64
import io
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

from PIL import Image

from fastgrpo.data.images import MAX_IMAGE_BYTES, Picture
from fastgrpo.data.videos import Video
from fastgrpo.errors import UserError
from fastgrpo.folders import cache_folder

TOO_HEAVY = f"is over {MAX_IMAGE_BYTES // 2**20} MB. Scale it down."
Run = Callable[[str, Callable[[], None]], None]  # given an image's label, and the slow part of its check


class PictureFinder:
    """For one source of rows. Paths are relative to its `folder`."""

    def __init__(self, folder: Path, video_frames: int, run: Run = lambda _, decode: decode()) -> None:
        self._run = run
        self._folder, self._video_frames = folder.absolute(), video_frames
        # Published sets keep their images beside the file, under images/, one folder up, or zipped.
        self._roots = [
            self._folder,
            self._folder / "images",
            self._folder / "videos",
            self._folder / self._folder.name,
            self._folder.parent,
            *(self._folder / name for name in ("photos", "pictures")),
        ]
        self._by_name: dict[str, Picture] = {}
        self._videos: dict[object, Video] = {}
        self._lock = threading.Lock()

    def find(self, value: Any) -> Picture:
        """`value` is a path, bytes, a data URI, a Pillow image, or a dict that holds one of those."""
        while isinstance(value, Mapping):
            value = next(filter(None, map(value.get, ("bytes", "image", "path", "image_url", "url"))), None)
        if isinstance(value, Image.Image):
            value.save(encoded := io.BytesIO(), "TIFF" if value.mode == "CMYK" else "PNG", exif=value.getexif())
            value = encoded.getvalue()
        named = _is_name(value)
        label = f"the image '{value!s:.200}'" if named else "an embedded image"
        check = partial(Picture.check, run=partial(self._run, label))
        try:
            return self._named(str(value).strip(), check) if named else check(self._spooled(value))
        except UserError as error:
            raise UserError(f"{label} {error}") from None

    def find_video(self, value: Any) -> Video:
        """`value` is a path, bytes, a data URI, or a dict that holds one of those."""
        while isinstance(value, Mapping):
            value = next(filter(None, map(value.get, ("bytes", "video", "path", "url"))), None)
        try:
            if not _is_name(value):
                return Video.check(self._spooled(value), self._video_frames)
            if value not in self._videos:
                self._videos[value] = Video.check(self._reader(str(value).strip()), self._video_frames)
            return self._videos[value]
        except (UserError, OSError) as error:
            label = f"the video '{value!s:.200}'" if _is_name(value) else "an embedded video"
            raise UserError(f"{label} {error}") from None

    def _named(self, name: str, check: Callable[[Callable[[], bytes]], Picture]) -> Picture:
        if name not in self._by_name:
            try:
                self._by_name[name] = check(self._reader(name))
            except OSError as error:
                raise UserError(f"cannot be read: {error.strerror}.") from None
        return self._by_name[name]

    def _reader(self, name: str) -> Callable[[], bytes]:
        if re.match(r"https?://", name):
            raise UserError("is a URL, and nothing is fetched. Download it and give its path.")
        name = name.removeprefix("file://").replace("\\", "/")
        given = Path(name).expanduser() if name.startswith("~/") else Path(name)
        for root in self._roots:
            if (path := root / given).is_file():
                if path.stat().st_size > MAX_IMAGE_BYTES:
                    raise UserError(TOO_HEAVY)
                if not given.is_absolute():
                    self._roots = [root]  # a missing image must not be replaced by a namesake elsewhere
                return partial(_read_file, str(path))
        for member in (name, f"images/{name}", f"{self._folder.name}/{name}", name.removeprefix("images/")):
            if self._archive and (info := self._archive.NameToInfo.get(member)):
                if info.file_size > MAX_IMAGE_BYTES:
                    raise UserError(TOO_HEAVY)
                return partial(self._archive.read, member)
        # Only named, since a namesake in the folder of another split would be the wrong image.
        if near := next((path for path in self._roots[0].glob("*/") if (path / given).is_file()), None):
            raise UserError(f"does not exist. If you mean the one in {near}, write '{near.name}/{name}'.")
        raise UserError(f"does not exist. Give its path from {self._roots[0]}, or no image for a text-only question.")

    def _spooled(self, value: Any) -> Callable[[], bytes]:
        if isinstance(value, str):
            try:
                value = base64.b64decode(value.partition(";base64,")[2])
            except ValueError:
                raise UserError("is not valid base64. Encode it again.") from None
        if not isinstance(value, bytes | bytearray):
            raise UserError(f"is a {type(value).__name__}. Give a path, bytes or a data URI.")
        if len(value) > MAX_IMAGE_BYTES:
            raise UserError(TOO_HEAVY)
        with self._lock:
            start = self._spool.seek(0, os.SEEK_END)
            self._spool.write(value)
        return partial(self._read_spool, start, len(value))

    def _read_spool(self, start: int, size: int) -> bytes:
        with self._lock:
            self._spool.seek(start)
            return self._spool.read(size)

    @cached_property
    def _spool(self) -> IO[bytes]:
        """Embedded images wait on disk. The usual temporary folder may be memory."""
        spool = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        weakref.finalize(self, spool.close)
        return spool

    @cached_property
    def _archive(self) -> ZipFile | None:
        paths = (self._folder / f"{name}.zip" for name in ("images", self._folder.name))
        return next((ZipFile(path) for path in paths if path.is_file()), None)


def _is_name(value: Any) -> bool:
    return isinstance(value, Path) or (isinstance(value, str) and not value.startswith("data:"))


def _read_file(path: str) -> bytes:
    return Path(path).read_bytes()
