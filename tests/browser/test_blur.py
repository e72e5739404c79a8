import io
import struct
import zlib

import pytest
from PIL import Image, ImageDraw

from playcall.harness.evidence.blur import blur


def png(size, kind="PNG"):
    picture = Image.new("RGB", size, "white")
    ImageDraw.Draw(picture).rectangle((0, 0, size[0] // 2, size[1]), "black")
    picture.save(data := io.BytesIO(), kind)
    return data.getvalue()


def claiming(width, height):
    real = png((8, 8))
    header = b"IHDR" + struct.pack(">II", width, height) + real[24:29]
    return real[:12] + header + struct.pack(">I", zlib.crc32(header)) + real[33:]


@pytest.mark.parametrize(("source", "size"), [((1440, 960), (96, 64)), ((40, 100), (40, 100))])
def test_a_frame_shrinks_and_keeps_its_shape(source, size):
    assert Image.open(io.BytesIO(blur(png(source)))).size == size


def test_even_a_small_frame_loses_its_edges():
    row = Image.open(io.BytesIO(blur(png((40, 10))))).convert("L").tobytes()[:40]
    assert len(set(row)) == 6  # Black, white, and the four greys of a radius of 2.


@pytest.mark.parametrize(
    "data",
    [b"", b"text", png((64, 64))[:60], png((64, 64), "JPEG"), claiming(10_000, 5_001)],
    ids=["empty", "text", "cut", "jpeg", "huge"],
)
def test_what_cannot_be_blurred_becomes_plain_grey(data):
    grey = Image.open(io.BytesIO(blur(data)))
    assert (grey.size, grey.getcolors()) == ((96, 54), [(96 * 54, (128, 128, 128))])
