"""A video as a few evenly spaced frames, each a picture that is decoded when it is needed."""

import hashlib
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from PIL import Image

from fastgrpo.data.images import MAX_IMAGE_PIXELS, Picture
from fastgrpo.data.question import IMAGE_MARKER
from fastgrpo.errors import UserError

VIDEO_MARKER = "<video>"
CONTAINERS = "mov,matroska,avi,gif,ogg,mpeg,mpegts,flv"  # no playlist, which could name any file or address


@dataclass(frozen=True)
class Video:
    frames: tuple[Picture, ...]
    seconds: tuple[float, ...]

    @classmethod
    def check(cls, read: Callable[[], bytes], frames: int) -> "Video":
        """Raises a `UserError` that finishes the sentence "The video ..."."""
        content = read()
        with _stream(content) as stream:
            if stream.codec_context.width * stream.codec_context.height > MAX_IMAGE_PIXELS:
                raise UserError(f"has over {MAX_IMAGE_PIXELS:,} pixels in a frame. Scale it down.")
            packets = [packet for packet in stream.container.demux(stream) if packet.size]
            stamps = sorted(_stamp(packet) for packet in packets if not packet.is_discard)
            if not stamps or any(packet.is_corrupt for packet in packets):
                raise UserError("is cut short. Replace it.")
            count = min(frames, len(stamps))
            chosen = [stamps[(2 * n + 1) * len(stamps) // (2 * count)] for n in range(count)]
            seconds = tuple(float((stamp - stamps[0]) * stream.time_base) for stamp in chosen)
        size, digest = _decode(content, chosen[-1]).size, hashlib.sha256(content).hexdigest()[:24]
        return cls(tuple(Picture(partial(_png, read, at), f"{digest}-{at}", size) for at in chosen), seconds)

    def wording(self) -> str:
        """What stands for it in a prompt."""
        frames = (f"\nFrame at {at:.1f} s:{IMAGE_MARKER}" for at in self.seconds)
        return f"A video, in {len(self.frames)} frames:{''.join(frames)}\n"


@contextmanager
def _stream(content: bytes) -> Iterator[Any]:
    import av

    try:
        with av.open(io.BytesIO(content), "r", options={"format_whitelist": CONTAINERS}) as container:
            yield container.streams.video[0]
    except (av.FFmpegError, IndexError, TypeError):
        raise UserError("is damaged, or not a video. Save it as MP4, WebM, MKV or AVI.") from None


def _stamp(piece: Any) -> int:
    return int(piece.dts if piece.pts is None else piece.pts)


def _decode(content: bytes, stamp: int) -> Image.Image:
    with _stream(content) as stream:
        stream.container.seek(stamp, stream=stream)
        image = None
        for frame in stream.container.decode(stream):
            image = frame
            if frame.pts is None or frame.pts >= stamp:
                break
        if image is None:
            raise UserError("is cut short. Replace it.")
        upright: Image.Image = image.to_image().rotate(image.rotation, expand=True)  # as phones record it
        return upright


def _png(read: Callable[[], bytes], stamp: int) -> bytes:
    _decode(read(), stamp).save(png := io.BytesIO(), "PNG", compress_level=0)
    return png.getvalue()
