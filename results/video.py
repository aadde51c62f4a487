"""Episodes as MP4 files, and as TensorBoard's animations."""

import io
import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary

from rollforge.common.io.files import replacing
from rollforge.envs.base import Array

_PREVIEW_FRAMES, _PREVIEW_PIXELS = 100, 240


def write_video(path: Path, frames: Iterator[Array], rate: float, tag: str) -> Any:
    """Stream frames to a file, and return a small preview of the whole as a TensorBoard summary."""
    first, stride = next(frames), 1
    preview: list[Image.Image] = []
    with replacing(path) as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=Fraction(rate).limit_denominator(100))
        stream.height, stream.width = (side + side % 2 for side in first.shape[:2])
        stream.pix_fmt = "yuv420p"
        for index, frame in enumerate(itertools.chain([first], frames)):
            picture = Image.fromarray(frame).convert("RGB")
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))  # type: ignore[no-untyped-call, unused-ignore]
            if index % stride == 0:
                picture.thumbnail((_PREVIEW_PIXELS, _PREVIEW_PIXELS))
                preview.append(picture)
                if len(preview) == 2 * _PREVIEW_FRAMES:
                    preview, stride = preview[::2], 2 * stride
        container.mux(stream.encode())
    gif, milliseconds = io.BytesIO(), max(20, round(1000 * stride / rate))
    preview[0].save(gif, "GIF", save_all=True, append_images=preview[1:], duration=milliseconds, loop=0)
    width, height = preview[0].size
    image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=gif.getvalue())
    return Summary(value=[Summary.Value(tag=tag, image=image)])
