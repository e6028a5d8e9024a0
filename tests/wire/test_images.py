import io
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from bridge.errors import ProtocolError
from tests.wire.messages import agent, compressed, decode, png, raw

HWC = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
CHW = HWC.transpose(2, 0, 1)


def images(*observations, **options):
    return decode(*map(agent, observations), **options).steps.observations[0]


def png_of(rows, width=5, height=4, color=2, bits=8, chunks=1):
    """A file around rows that are filtered already."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    header = chunk(b"IHDR", struct.pack(">IIBB3x", width, height, bits, color))
    stream = np.array_split(np.frombuffer(zlib.compress(rows), np.uint8), chunks)
    body = b"".join(chunk(b"IDAT", part.tobytes()) for part in stream)
    return b"\x89PNG\r\n\x1a\n" + header + body + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("package", "properties", "shape", "floats"),
    [
        ("1.0.8", [], HWC.shape, HWC),
        ("1.9.0-preview", [0, 0, 0], HWC.shape, HWC),
        ("2.3.0-exp.3", [2, 2, 1], HWC.shape, HWC),
        ("3.0.0-exp.1", [1, 2, 2], CHW.shape, HWC),
        ("4.0.0", [1, 2, 2], CHW.shape, HWC),
        ("4.0.0", [1, 1, 1], CHW.shape, HWC),
        ("4.0.1", [1, 2, 2], CHW.shape, CHW),
        ("Godot 4", [1, 2, 2], CHW.shape, CHW),
    ],
)
def test_every_packages_images_become_chw(package, properties, shape, floats):
    as_floats = raw(floats, shape, dimension_properties=properties)
    as_png = compressed(png(HWC), shape, properties=properties)
    for observation, dtype in (as_floats, np.float32), (as_png, np.uint8):
        decoded = images(*[observation] * 8, package=package)
        np.testing.assert_array_equal(decoded[7], CHW.astype(dtype), strict=True)
        assert decoded.flags.c_contiguous


@given(
    st.integers(1, 9),
    st.integers(1, 9),
    st.sampled_from([(0, 1), (2, 3), (6, 4)]),
    st.integers(1, 5),
    st.lists(st.integers(0, 5), min_size=1, max_size=6),
)
def test_pngs_decode_as_pillow_opens_them(height, width, kind, filters, seeds):
    color, planes = kind
    files = []
    for rng in map(np.random.default_rng, seeds):
        rows = rng.integers(0, 256, (height, 1 + width * planes), np.uint8)
        rows[:, 0] %= filters
        files.append(png_of(rows.tobytes(), width, height, color, chunks=rng.integers(1, 4)))
    expected = [np.atleast_3d(Image.open(io.BytesIO(file))).transpose(2, 0, 1) for file in files]
    decoded = images(*(compressed(file, [planes, height, width]) for file in files))
    np.testing.assert_array_equal(decoded, expected)


def test_more_images_than_one_batch_holds_keep_their_order():
    pixels = np.random.default_rng(0).integers(0, 256, (5, 200, 200, 3), np.uint8)
    decoded = images(*(compressed(png(each), [3, 200, 200]) for each in pixels))
    np.testing.assert_array_equal(decoded, pixels.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("mapping", [[], [0, 0, 0]])
def test_gray_is_the_rounded_mean(mapping):
    (gray,) = images(compressed(png(HWC), [1, 4, 5], mapping))
    np.testing.assert_array_equal(gray[0], HWC.mean(2).round())


def test_planes_follow_the_mapping_or_else_their_order():
    files, planes = png(HWC) + png(HWC[::-1]), np.concatenate([CHW, CHW[:, ::-1]])
    np.testing.assert_array_equal(images(compressed(files, [5, 4, 5]))[0], planes[:5])
    mapped = images(compressed(files, [3, 4, 5], [2, -1, 0, -1, -1, 1]))
    np.testing.assert_array_equal(mapped[0], planes[[2, 5, 0]])


def test_one_black_file_stands_for_a_stacks_whole_missing_frame():
    mapping = [0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1]
    (stack,) = images(compressed(png(0 * HWC) + png(HWC) * 2, [8, 4, 5], mapping))
    np.testing.assert_array_equal(stack, [*np.zeros((4, 4, 5)), *CHW, CHW[0]])
    with pytest.raises(ProtocolError, match="missing or truncated"):
        images(compressed(png(HWC) * 3, [8, 4, 5], mapping))


def test_a_png_cut_anywhere_is_refused():
    file = png(HWC)
    for end in range(len(file)):
        with pytest.raises(ProtocolError, match=r"'Walker', sensor 0 'eyes': .*truncated"):
            images(compressed(file, CHW.shape), compressed(file[:end], CHW.shape))


GOOD = compressed(png(HWC), CHW.shape)
BOMB = png_of(bytes(20_000_000))


@pytest.mark.parametrize(
    ("observations", "problem"),
    [
        ([compressed(png(HWC), [3, 5, 4])], "is 5x4, but the sensor declares 4x5"),
        ([GOOD, compressed(png_of(b"", 60_000, 60_000), CHW.shape)], "is 60000x60000"),
        ([compressed(png_of(b"", 9000, 9000), [1, 9000, 9000])], "outside the limits"),
        ([compressed(png_of(b"", 0, 4), [3, 4, 0])], "outside the limits"),
        ([compressed(png_of(b"", 4000, 4000), [3, 4000, 4000])] * 12, "limit of 512 MiB"),
        ([compressed(BOMB, CHW.shape)], "don't fit the size"),
        ([compressed(png_of(bytes(63)), CHW.shape)], "don't fit the size"),
        ([compressed(png_of(b"\5" * 64), CHW.shape)], "corrupt"),
        ([compressed(png(HWC)[:60] + b"??" + png(HWC)[62:], CHW.shape)], "corrupt"),
        ([compressed(png_of(bytes(64), chunks=50), CHW.shape)], "chunks"),
        ([compressed(png_of(b"", bits=16), CHW.shape)], "8-bit"),
        ([compressed(b"JFIF" * 20, CHW.shape)], "isn't a PNG"),
        ([compressed(png(HWC), [60])], "only images"),
        ([compressed(png(HWC), CHW.shape, [0, 1, 3])], "mapping doesn't fill"),
        ([compressed(png(HWC) * 2, CHW.shape, [0, 1, 2])], "more PNGs"),
        ([GOOD, compressed(png(HWC), CHW.shape, [2, 1, 0])], "mapping has changed"),
        ([GOOD, compressed(png(HWC[..., 0]), CHW.shape)], "color type has changed"),
    ],
)
def test_a_bad_image_is_refused_in_little_memory(observations, problem):
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError, match=f"'Walker'.*{problem}"):
            images(*observations)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


def test_a_grid_with_no_tags_is_refused_with_the_cure():
    with pytest.raises(ProtocolError, match=r"0 channels.*Detectable Tags"):
        images(compressed(b"", [0, 4, 5]))
