"""Makes a frame unreadable, so that it can be shared."""

import io
import struct

WIDTH = 96
MAX_PIXELS = 50_000_000


def blur(png: bytes) -> bytes:
    """Shrink and blur a PNG. What cannot be decoded gives a grey picture, never its own bytes."""
    from PIL import Image, ImageFilter, PngImagePlugin

    try:
        # This reads the header alone, so a false size is refused before it costs any memory.
        with PngImagePlugin.PngImageFile(io.BytesIO(png)) as source:
            if source.width * source.height > MAX_PIXELS:
                raise ValueError("too many pixels")
            width = min(source.width, WIDTH)
            size = width, _round(source.height * width / source.width)
            small = source.convert("RGBA").resize(size, Image.Resampling.BOX)
        picture = small.filter(ImageFilter.BoxBlur(max(2, _round(width / 24))))
        picture.info.clear()
    except (OSError, SyntaxError, ValueError, struct.error):
        picture = Image.new("RGB", (WIDTH, WIDTH * 9 // 16), (128, 128, 128))
    picture.save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def _round(pixels: float) -> int:
    return max(1, int(pixels + 0.5))
