import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from carscope.errors import InputError, UnreadableError
from carscope.readers.images import read_image, to_tensor

GREY = np.arange(24, dtype=np.uint8).reshape(4, 6) * 11
CLEAN = Image.fromarray(GREY).convert("RGB")


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return CLEAN.transpose(Image.Transpose.ROTATE_90), "a.png", {"exif": exif}


@pytest.mark.parametrize(
    ("image", "name", "options"),
    [
        *((CLEAN.convert(mode), "a.png", {}) for mode in ("L", "LA", "RGBA")),
        (CLEAN.quantize(), "a.GIF", {}),
        (CLEAN.convert("CMYK"), "a.tiff", {}),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "a.png", {}),
        (Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")), "a.tif", {}),
        (CLEAN, "really-a-bitmap.jpg", {"format": "BMP"}),
        turned(),
    ],
)
def test_an_image_reads_the_same_however_it_was_saved(tmp_path, image, name, options):
    image.save(tmp_path / name, **options)
    assert np.array_equal(read_image(tmp_path / name), CLEAN)


def test_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png").getpixel((0, 0)) == (255, 255, 255)


def test_twelve_bits_in_a_sixteen_bit_file(tmp_path):
    Image.fromarray(np.rint(GREY * (4095 / 255)).astype(np.uint16)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="bit_depth"):
        read_image(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png", bit_depth=12), CLEAN)


def test_damaged_and_huge_files(tmp_path):
    CLEAN.resize((200, 200)).save(path := tmp_path / "a.png")
    whole = path.read_bytes()
    for content in (b"", b"<html>", whole[: len(whole) // 2]):
        path.write_bytes(content)
        with pytest.raises(UnreadableError):
            read_image(path)
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + whole[24:29]
    path.write_bytes(whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
    with pytest.raises(InputError, match="over the limit of 250,000,000"):
        read_image(path)


@pytest.mark.parametrize("size", [(37, 20), (20, 33)])
def test_resizing_is_torchvisions(size):
    image = CLEAN.resize(size)
    expected = transforms.CenterCrop(10)(transforms.Resize(10)(image))
    assert torch.equal(to_tensor(image, [10]), transforms.ToTensor()(expected))
    expected = transforms.Resize((8, 12))(image)
    assert torch.equal(to_tensor(image, [8, 12]), transforms.ToTensor()(expected))
