"""Decoding and resizing, against Pillow."""

import io
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision.transforms.v2 import functional

from support.pictures import file_of, picture, resize_rows_first
from support.programs import program

PHOTO = picture(61, 43)
SEE_THROUGH = Image.merge("RGBA", [*PHOTO.split(), picture(61, 43, seed=1).convert("L")])
PALETTE = PHOTO.quantize(40)
FRAMES = {"save_all": True, "append_images": [picture(61, 43, seed=2)]}
ORIENTATION = 0x0112


@pytest.fixture
def probe(tmp_path):
    def run(file, *arguments):
        (tmp_path / "image").write_bytes(file)
        command = [program("image_probe"), tmp_path / "image", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True)
        if result.returncode != 0:
            assert result.returncode == 1
            raise ValueError(result.stderr.decode())
        return np.asarray(Image.open(io.BytesIO(result.stdout)), dtype=int)

    return run


def as_shown(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def assert_within(levels, pixels, image):
    assert pixels.shape == (image.height, image.width, 3)
    assert np.abs(pixels - np.asarray(image)).max() <= levels


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, depth, colour, rows):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def exif_of(orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return exif


FILES = {
    "JPEG": file_of(PHOTO, "JPEG"),
    "JPEG without subsampling": file_of(PHOTO, "JPEG", subsampling=0),
    "progressive JPEG": file_of(PHOTO, "JPEG", progressive=True),
    "grey JPEG": file_of(PHOTO.convert("L"), "JPEG"),
    "CMYK JPEG": file_of(Image.merge("CMYK", SEE_THROUGH.split()), "JPEG"),
    "JPEG with a second picture": file_of(PHOTO, "MPO", **FRAMES),
    "JPEG with a trailer": file_of(PHOTO, "JPEG") + b"a phone's video",
    "PNG": file_of(PHOTO),
    "PNG with alpha": file_of(SEE_THROUGH),
    "grey PNG with alpha": file_of(SEE_THROUGH.convert("LA")),
    "PNG of one bit": file_of(PHOTO.convert("1")),
    "PNG with a palette": file_of(PALETTE),
    "PNG with a clear colour": file_of(PALETTE, transparency=3),
    "animated PNG": file_of(PHOTO, **FRAMES),
    "WebP": file_of(PHOTO, "WEBP"),
    "lossless WebP with alpha": file_of(SEE_THROUGH, "WEBP", lossless=True),
    "animated WebP": file_of(PHOTO, "WEBP", **FRAMES),
    "interlaced GIF": file_of(PALETTE, "GIF", interlace=True),
    "GIF with a clear colour": file_of(PALETTE, "GIF", interlace=False, transparency=3),
    "animated GIF": file_of(PHOTO, "GIF", comment="two frames", **FRAMES),
    **{f"JPEG turned {n}": file_of(PHOTO, "JPEG", exif=exif_of(n)) for n in range(10)},
    "turned PNG": file_of(PHOTO, exif=exif_of(6)),
    "PNG turned after its pixels": (
        file_of(PHOTO)[:-12] + chunk(b"eXIf", exif_of(8).tobytes()[6:]) + chunk(b"IEND", b"")
    ),
    "turned WebP": file_of(PHOTO, "WEBP", exif=exif_of(5)),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_gives_the_picture_that_a_viewer_shows(probe, kind):
    assert_within(1, probe(FILES[kind]), as_shown(FILES[kind]))


@pytest.mark.parametrize(("mode", "colour"), [("L", 0), ("RGB", 2)])
def test_16_bits_are_scaled_and_not_clipped(probe, mode, colour):
    image = PHOTO.convert(mode)
    rows = (np.asarray(image, dtype=int) * 257).astype(">u2")
    file = png(*image.size, 16, colour, [row.tobytes() for row in rows])
    assert_within(0, probe(file), image.convert("RGB"))


@pytest.mark.parametrize("kind", ["JPEG", "progressive JPEG", "PNG", "WebP", "interlaced GIF"])
def test_a_file_that_is_cut_short_is_refused(probe, kind):
    for share in (0.02, 0.5, 0.9):
        with pytest.raises(ValueError, match=f"it is a broken {kind.split()[-1]}: ."):
            probe(FILES[kind][: int(share * len(FILES[kind]))])


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        (b"", "it is empty"),
        (file_of(PHOTO, "BMP"), "no JPEG, PNG, WebP or GIF; convert it"),
        (png(50_000, 40_000, 8, 2, []), "50000 x 40000 pixels, and --max-image-pixels is"),
    ],
    ids=["empty", "BMP", "huge"],
)
def test_other_files_are_refused_by_their_header(probe, file, reason):
    with pytest.raises(ValueError, match=reason):
        probe(file)


@pytest.mark.parametrize("kind", ["LANCZOS", "BILINEAR", "BICUBIC"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((333, 217), (96, 64)),
        ((31, 45), (512, 700)),
        ((1920, 1080), (1920, 1088)),
        ((1, 1), (32, 48)),
        ((95, 301), (96, 288)),
        ((3, 2000), (48, 1200)),
    ],
)
def test_resizing_gives_pillows_bytes_and_nearly_torchvisions(probe, kind, before, after):
    image, number = picture(*before), Image.Resampling[kind]
    file = file_of(image, compress_level=0)
    resized = probe(file, *after, number.value)
    assert_within(0, resized, resize_rows_first(image, after, number))
    if kind != "LANCZOS":
        other = functional.resize(functional.pil_to_tensor(image), after[::-1], number.value)
        assert_within(2, resized, functional.to_pil_image(other))
