"""Every kernel that this machine can run."""

from functools import cache

import numpy as np
import pytest

from sampling import Network, Spec
from sampling.kernels.cpu import processors
from sampling.kernels.cpu.allocation import aligned
from sampling.kernels.cpu.device import CpuDevice
from sampling.kernels.cpu.layers import SCRATCH, OnnxLayer, TiledLayer, _runs
from sampling.kernels.cpu.passes import Outputs
from sampling.kernels.cpu.tiles import ROWS
from sampling.kernels.device import SCALE, CopyLayer, Launch
from sampling.kernels.multilevel import last_layer
from sampling.kernels.pilot import run_pilot
from sampling.kernels.quantised import make_copy
from sampling.kernels.selfcheck import check_kernels, check_launch
from sampling.portable.activations import ACTIVATIONS
from sampling.sampler import Sampler
from tests.baking import EVERY_PROCESSOR, estimates, int8_device, total_of
from truth.estimates.total import Total

NETWORK = Network.from_seed(2, 64, 8)


@EVERY_PROCESSOR
def test_products_are_exact_for_any_shape(processor):
    rng = np.random.default_rng(0)
    for precision in processor.costs:
        for rows, depth, columns in [(1, 16, 16), (7, 48, 32), (53, 272, 48), (400, 1040, 144)]:
            top = processor.int8_levels
            weights = rng.integers(-top, top + 1, (depth, columns)).astype(precision)
            mean = rng.integers(-90, 90, depth)
            codes = mean + rng.integers(-30, 31, (rows + ROWS, depth))
            constants = np.zeros((7, columns), np.float32)
            constants[SCALE] = 1
            layer = CopyLayer(
                weights,
                constants,
                constants.astype(float if precision == "float32" else "f4"),
                "relu",
                columns,
                mean,
                np.full(depth, 18.0),
            )
            stored = (codes + 128).astype(np.uint8) if precision == "int8" else codes.astype(precision)
            centred = np.empty((rows, columns), np.float32)
            out = Outputs(np.empty_like(centred, stored.dtype), centred, np.zeros((2, columns)), 1.0)
            kind = OnnxLayer if precision in processor.onnx else TiledLayer
            kind(layer, precision, processor).run(stored[:rows], out, aligned((SCRATCH,), np.float32))
            np.testing.assert_array_equal(centred, codes[:rows] @ weights.astype(np.float64))


@EVERY_PROCESSOR
def test_each_precision_agrees_with_numpy(processor):
    check_kernels(CpuDevice(processor))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_self_check_passes_right_kernels_in_every_variant(activation):
    device = CpuDevice()
    for precision in device.costs:
        for rows, mirrored in ((3, True), (100, False), (1024, True)):
            check_launch(device, Launch(precision, activation, rows, mirrored, "cumulants", True))


@cache
def in_float32():
    return estimates(total_of(NETWORK, Spec(precision="float32", stats="means"), 4e6))


@EVERY_PROCESSOR
def test_the_int8_copy_is_biased_without_its_corrections_and_not_with_them(processor):
    network, spec = NETWORK, Spec(stats="means")
    plain, plain_errors = in_float32()
    sampler = Sampler(network, spec, int8_device(processor))
    assert [level.precision for level in sampler.levels] == list(processor.costs)

    def distance():
        values, errors = estimates(total_of(network, spec, 4e6, sampler=sampler))
        gaps = (values["neuron"] - plain["neuron"]) / np.hypot(errors["neuron"], plain_errors["neuron"])
        return np.mean(gaps[0] ** 2)

    assert distance() < 3
    sampler.levels = sampler.levels[:1]
    assert distance() > 6


@EVERY_PROCESSOR
def test_rounding_with_feedback_makes_a_closer_int8_copy(processor):
    rng, device, gaps = np.random.default_rng(0), CpuDevice(processor), []
    pilot = run_pilot(Network.from_seed(3, 100, 12), device, rng, ())
    first_layer = (device.normal(rng, (2048, 100)) @ pilot[0].weights)[None]

    def output(precision):
        kernel = device.kernel(make_copy(device, pilot, precision, False, range(12)))
        return last_layer(device, kernel, pilot, first_layer)

    for device.feedback in (False, True):
        gaps.append((output("int8") - output("float32")).var(axis=0).sum())
    assert gaps[1] < 0.9 * gaps[0]


def test_runs_cover_every_step_and_are_longest_where_the_inputs_vary_least():
    weights = np.random.default_rng(0).integers(-63, 64, (1024, 16)).astype(np.int8)
    constants, extreme = np.zeros((7, 16), np.float32), np.repeat([40.0, 10.0], 512)
    ends, _ = _runs(CopyLayer(weights, constants, constants, "relu", 16, np.zeros(1024), extreme))
    lengths = np.diff(ends)
    assert (ends[0], ends[-1]) == (0, 256)
    assert 0 < 4 * lengths[0] < lengths[-1]


def test_any_mix_of_processors_extends_one_total():
    rng = np.random.default_rng(4)
    network = Network.from_weights(rng.standard_normal((3, 40, 40)) / 4, rng.normal(0, 0.3, (3, 40)))
    total = Total(network.sizes, Spec(stats="pairs", pair_layers=(2,)))
    for index, processor in enumerate(2 * processors.usable_processors()):
        total = total.add(*Sampler(network, total.spec, int8_device(processor)).sums(range(index, index + 1)))
    (values, errors), (plain, plain_errors) = (
        estimates(it) for it in (total, total_of(network, Spec("kerdock", "float32", "pairs", (2,)), 1e6))
    )
    for family in values:
        assert np.all(
            np.abs(values[family] - plain[family]) <= 6 * np.hypot(errors[family], plain_errors[family])
        )


@pytest.mark.parametrize(
    ("features", "arm_dot", "name"),
    [
        ("+avx2,+fma,-avx512bw,-avxvnni", False, "avx2"),
        ("+avx2,+fma,+avx512bw", False, "avx512"),
        ("+avx2,+fma,+avxvnni", False, "avx-vnni"),
        ("+neon", True, "neon-dot"),
        ("+neon", False, "generic"),
    ],
)
def test_the_kind_follows_from_the_features(monkeypatch, features, arm_dot, name):
    monkeypatch.setattr(processors.config, "CPU_FEATURES", features)
    monkeypatch.setattr(processors, "__cpu_features__", {"ASIMDDP": arm_dot})
    assert processors.usable_processors.__wrapped__()[0].name == name
