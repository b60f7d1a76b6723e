"""What the CPU's kernels take for granted about onnxruntime."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sampling.kernels.cpu.processors import usable_processors
from sampling.kernels.cpu.products import Product, cross_product
from sampling.network import MAX_WIDTH


@pytest.mark.parametrize("points", [1, 5, 13, 300])
def test_integer_products_are_exact_at_the_ends_of_their_ranges(points):
    rng, top = np.random.default_rng(points), usable_processors()[0].int8_levels
    codes = rng.choice(np.array([0, 254, 255], np.uint8), (points, MAX_WIDTH))
    weights = rng.choice(np.array([-top, top - 1, top], np.int8), (MAX_WIDTH, 48))
    expected = codes.astype(float) @ weights
    np.testing.assert_array_equal(Product(weights)(codes), expected)
    left, right = codes[:, :32].copy(), weights[:points]
    np.testing.assert_array_equal(cross_product(left, right), (left.T.astype(float) - 128) @ right)


def test_float32_products_keep_all_their_bits():
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((256, 256), np.float32)
    np.testing.assert_array_equal(Product(weights)(np.eye(256, dtype=np.float32)), weights)


def test_threads_may_share_a_product():
    rng = np.random.default_rng(1)
    multiply = Product(rng.standard_normal((128, 64), np.float32))
    inputs = list(rng.standard_normal((200, 100, 128), np.float32))
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(multiply, inputs))
    np.testing.assert_array_equal(together, list(map(multiply, inputs)))


def test_no_telemetry_is_kept(tmp_path):
    """Its queue and identifier would be files in the home folder. The proxy is a closed loopback port."""
    folders = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TMPDIR"), str(tmp_path))
    program = "import numpy, sampling.kernels.cpu.products as p; p.Product(numpy.ones((4, 4), 'float32'))"
    environment = folders | {"https_proxy": "http://127.0.0.1:1", "PYTHONPATH": ":".join(sys.path)}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    assert not list(tmp_path.iterdir())
