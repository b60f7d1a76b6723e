"""The GPU's code: on a card if there is one, and otherwise in Triton's interpreter on torch's CPU device."""

import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sampling import Network, Spec, UserError, devices, layout
from sampling.designs import DESIGNS
from sampling.devices import gpu_count, resolve
from sampling.kernels import multilevel
from sampling.kernels.cpu.device import CpuDevice
from sampling.kernels.cpu.pairs import CpuPairs
from sampling.kernels.selfcheck import check_kernels
from sampling.portable.activations import ACTIVATIONS
from sampling.sampler import Sampler
from tests.baking import estimates
from truth.estimates.total import Total

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
pytest.importorskip("triton")

RNG = np.random.default_rng(0)
NETWORK = Network.from_weights(
    [RNG.standard_normal((70, 100)) / 6, RNG.standard_normal((100, 130)) / 7],
    [RNG.normal(0, 0.3, n) for n in (100, 130)],
)
LEVELS = {
    "int8+float16+float32": {"int8": 1e3, "float16": 1e5, "float32": 1e7},
    "float16+float32": {"float16": 1e3, "float32": 1e5},
}


@pytest.fixture
def gpu(monkeypatch):
    """With blocks of four batches, which the interpreter can manage."""
    from sampling.kernels.gpu.device import GpuDevice, open_gpu

    for name, value in {
        "GPU_SPAN_POINTS": 1,
        "BLOCK_POINTS": 1,
        "BATCH_POINTS": 300,
        "MIN_DEGREES": 3,
    }.items():
        monkeypatch.setattr(layout, name, value)
    monkeypatch.setattr(multilevel, "_effort", lambda kept, variance: -len(kept))  # take every precision
    layout.layout_of.cache_clear()
    device = open_gpu(0) if torch.cuda.is_available() else GpuDevice(torch.device("cpu"))
    if not torch.cuda.is_available():
        device.check = lambda launch: None  # which is slow here, and has its own test
    yield device
    layout.layout_of.cache_clear()


def block(sampler, index=1):
    return sampler.sums(range(index, index + 1))[0]


def assert_equal_to_rounding(one, other):
    for family, array in one.mean().items():
        np.testing.assert_allclose(array, other.mean()[family], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("design", DESIGNS)
def test_in_float32_a_block_is_the_cpus_block(gpu, design):
    spec = Spec(design, "float32", "pairs", (0, 1))
    assert_equal_to_rounding(block(Sampler(NETWORK, spec, gpu)), block(Sampler(NETWORK, spec, CpuDevice())))


@pytest.mark.parametrize("kept", LEVELS)
@pytest.mark.parametrize(
    "spec", [Spec(stats="means"), Spec(stats="pairs", pair_layers=(1,))], ids=["means", "pairs"]
)
def test_a_mixed_block_is_within_its_error_of_float32_on_the_same_points(gpu, kept, spec):
    gpu.costs, cpu = LEVELS[kept], CpuDevice()
    cpu.costs, cpu.pairs = {"float32": 1.0}, lambda mixed: CpuPairs("float32")
    sampler = Sampler(NETWORK, spec, gpu)
    assert "+".join(level.precision for level in sampler.levels) == kept
    mixed, plain = (
        estimates(Total(NETWORK.sizes, spec).add(block(s))) for s in (sampler, Sampler(NETWORK, spec, cpu))
    )
    for family in plain[0]:  # P(z > 0), the ninth row, is too coarse on the few rows of the last level
        gaps, errors = (mixed[0][family] - plain[0][family])[:8], plain[1][family][:8]
        assert np.all(np.sum(gaps**2, axis=-1).sum(axis=1) < 0.5 * np.sum(errors**2, axis=-1).sum(axis=1))


def test_the_cpu_and_the_gpu_extend_one_total(gpu):
    spec, total = Spec(stats="means"), Total(NETWORK.sizes, Spec(stats="means"))
    samplers = [Sampler(NETWORK, spec, device) for device in (gpu, CpuDevice(), CpuDevice(), CpuDevice())]
    reference = Total(NETWORK.sizes, Spec(precision="float32", stats="means"))
    for index in range(12):
        total = total.add(block(samplers[index % 4], index))
    for piece in Sampler(NETWORK, reference.spec, CpuDevice()).sums(range(64)):
        reference = reference.add(piece)
    (values, errors), (expected, expected_errors) = estimates(total), estimates(reference)
    gaps = np.abs(values["neuron"] - expected["neuron"])
    assert np.all(gaps[0] <= 5.5 * np.hypot(errors["neuron"], expected_errors["neuron"])[0])


def test_running_out_of_memory_shrinks_the_tile_and_changes_only_rounding(gpu):
    gpu.costs, gpu.tile_bytes = LEVELS["float16+float32"], 2**24
    roomy, tight = (Sampler(NETWORK, Spec(stats="means"), gpu) for _ in range(2))
    kernel = tight.levels[1].kernel
    add = kernel.add

    def add_if_small(trip, powers):
        if len(trip.bounds) > 3:
            raise torch.OutOfMemoryError
        return add(trip, powers)

    kernel.add = add_if_small
    assert_equal_to_rounding(block(roomy), block(tight))
    assert tight.tile_bytes < roomy.tile_bytes


def test_the_self_check_passes_and_notices_a_float32_as_coarse_as_tf32(gpu):
    check_kernels(gpu)
    kernel = gpu.kernel

    def coarse(copy):
        made = kernel(copy)
        made.weights = [matrix if made.fused else matrix.half().float() for matrix in made.weights]
        return made

    gpu.kernel = coarse
    with pytest.raises(UserError, match="float32 kernel"):
        check_kernels(gpu)


def test_auto_falls_back_to_the_cpu_when_the_self_check_fails_and_cuda_does_not(gpu, monkeypatch):
    def fail(ordinal):
        raise UserError("the kernel is off: use --device cpu")

    monkeypatch.setattr("sampling.kernels.gpu.device.open_gpu", fail)
    monkeypatch.setattr(devices, "resolve", lambda name: "cuda")
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)
    with pytest.warns(UserWarning, match="the kernel is off"):
        assert devices.open_device.__wrapped__("auto").kind == "cpu"
    with pytest.raises(UserError):
        devices.open_device.__wrapped__("cuda")


@pytest.mark.skipif(gpu_count() > 0, reason="this machine has a GPU")
def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_refused():
    assert resolve("auto") == "cpu"
    with pytest.raises(UserError, match="--device cpu"):
        resolve("cuda")


@pytest.mark.parametrize("activation", sorted(ACTIVATIONS.keys() - {"relu"}))
def test_every_activation_gives_the_cpus_block(gpu, activation):
    network = Network.from_weights([it / 2 for it in NETWORK.weights], NETWORK.biases, activations=activation)
    gpu.costs, spec = (
        LEVELS["float16+float32"],
        Spec("frames", "float32" if activation != "gelu" else "mixed"),
    )
    cpu = CpuDevice()
    cpu.costs, cpu.pairs = {"float32": 1.0}, lambda mixed: CpuPairs("float32")
    one, other = (
        Total(network.sizes, spec).add(block(Sampler(network, spec, it))).cumulants() for it in (gpu, cpu)
    )
    np.testing.assert_allclose(one["neuron"][:8], other["neuron"][:8], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("fault", [None, "k4", "ragged", "kept"])
def test_a_bake_checks_each_variant_that_it_will_launch(gpu, fault):
    vars(gpu).pop("check", None)
    gpu.costs, kernel = LEVELS["float16+float32"], gpu.kernel

    def faulty(copy):
        made = kernel(copy)
        add = made.add

        def add_wrongly(trip, powers):
            if fault == "kept":
                trip = replace(
                    trip, watchers={k: lambda g, d, f=f: f(g, d * 1.1) for k, f in trip.watchers.items()}
                )
            add(trip, powers)
            if fault == "k4" and powers.shape[1] > 2:
                powers[:, 7] *= 1.1
            if fault == "ragged" and trip.first_layer.shape[1] % 64:
                powers *= 1.1

        made.add = add_wrongly
        return made

    gpu.kernel = faulty
    with pytest.raises(UserError, match="self-check") if fault else nullcontext():
        Sampler(NETWORK, Spec(stats="pairs", pair_layers=(1,)), gpu)


@pytest.mark.parametrize(("capability", "shared_kb"), [(80, 163), (89, 99), (90, 227), (120, 99)])
def test_the_kernels_compile_for_each_card_and_fit_its_shared_memory(capability, shared_kb):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("compile_for_card.py"), str(capability)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    built = [line.split() for line in done.stdout.splitlines()]
    assert {name for name, _ in built} == {"fused_layer", "rectify", "gather_sums"}
    assert max(int(shared) for _, shared in built) <= 1024 * shared_kb
