import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analytic.training.corrector.sweep import Gate, VariantResult, ablations, judge, plan_runs
from analytic.training.labels import split
from analytic.training.recipe import PARTS, Recipe
from analytic.training.results import Curve, Errors
from sampling import UserError

RUNS = plan_runs(Recipe(), 100, {}, ablate=True)


def outcomes(changes=(), spread=0.02, floor=0.5):
    """The baseline's error is 1 above the floor, and that of any other run too unless `changes` has it."""
    seeds = {f"baseline, seed {seed}": 1 + spread * (seed - 1) for seed in range(3)}
    errors = [(seeds | dict(changes)).get(run.name, 1.0) + 0.5 for run in RUNS]
    return [
        VariantResult(run, Curve((), (1.0,)), Errors((error,) * 2, (3.0,) * 2, (floor,) * 2))
        for run, error in zip(RUNS, errors, strict=True)
    ]


@settings(derandomize=True, max_examples=50)
@given(st.sets(st.text(max_size=4), min_size=6, max_size=80), st.randoms())
def test_a_split_covers_each_network_once_whatever_their_order(names, random):
    parts = split(names)
    assert sorted(parts.names) == sorted(names)
    assert min(map(len, (parts.training, parts.validation, parts.held_out))) >= 2
    assert split(random.sample(sorted(names), len(names))) == parts


def test_networks_that_the_starting_weights_have_seen_only_train():
    names = [f"8x2-{seed}" for seed in range(64)]
    first = split(names)
    assert [len(part) for part in (first.training, first.validation, first.held_out)] == [48, 8, 8]
    assert set(first.held_out) <= set(split(names, seen=first.held_out).training)
    with pytest.raises(UserError, match="have seen"):
        split(names, held_out=names[:2], seen=names[1:3])


def test_networks_given_as_held_out_never_train_even_if_the_store_has_them():
    names = [f"8x2-{seed}" for seed in range(16)]
    parts = split(names, held_out=names[:5])
    assert parts.held_out == tuple(names[:5])
    assert sorted(parts.training + parts.validation) == sorted(names[5:])


def test_a_sweep_changes_one_thing_at_a_time_around_a_baseline_on_three_seeds():
    assert [run.name for run in plan_runs(Recipe(), 100, {"hidden": [32, 128]})] == [
        *(f"baseline, seed {seed}" for seed in range(3)),
        *("hidden 128", "epochs 30", "epochs 120", "learning rate 0.000667", "learning rate 0.006"),
        *("networks 25", "networks 50"),
    ]


@pytest.mark.parametrize(
    ("gain", "spread", "expected"),
    [
        (-0.1, 0.02, "saturated"),
        (0.039, 0.02, "saturated"),
        (0.041, 0.02, "inconclusive"),
        (0.059, 0.02, "inconclusive"),
        (0.061, 0.02, "rejected"),
        (0.009, 0.0, "saturated"),
        (0.019, 0.0, "inconclusive"),
        (0.021, 0.0, "rejected"),
    ],
)
def test_the_gate_is_two_spreads_or_the_minimum_and_three_spreads_and_the_margin(gain, spread, expected):
    verdict = judge(Gate(0.01, 0.02), outcomes({"hidden 64": 1 - gain}, spread))
    assert (verdict.saturation, verdict.spread) == (expected, pytest.approx(spread))


@pytest.mark.parametrize(
    ("changes", "add", "words"),
    [
        ({}, (), "Only new inputs"),
        ({"hidden 64": 0.8}, ("capacity",), "Add capacity"),
        ({"networks 50": 1.2}, ("data",), "Add data"),
        ({"networks 25": 1.2}, (), "Do not add data"),
        ({"hidden 16": 0.8}, ("data",), "Add data"),
        ({"epochs 120": 0.8, "networks 50": 1.2}, ("training", "data"), "Change the training"),
        ({"without own, seed 0": 0.5}, (), "Only new inputs"),
    ],
)
def test_the_verdict_says_what_to_add(changes, add, words):
    verdict = judge(Gate(), outcomes(changes))
    assert verdict.add == add
    assert words in verdict.advice


def test_labels_whose_noise_hides_the_error_settle_nothing():
    verdict = judge(Gate(), outcomes({"hidden 64": 0.1}, floor=2.0))
    assert (verdict.saturation, verdict.gain) == ("inconclusive", None)


def test_an_ablation_pairs_each_seed_with_its_own_baseline():
    found = ablations(
        outcomes({f"without own, seed {seed}": 1.1 * (0.9 + 0.1 * seed) for seed in range(3)}, 0.1)
    )
    assert list(found) == list(PARTS)
    assert [ratio.interval.value for ratio in found["own"]] == pytest.approx([1.1] * 4)


@pytest.mark.parametrize(("networks", "scatter"), [(4, 0.05), (8, 0.3), (32, 0.05)])
def test_false_verdicts_are_rare_under_heavy_tails(networks, scatter):
    """The spread alone rejects a fifth of the sweeps that have no gain, and misses many that have one."""
    rng, runs, trials = np.random.default_rng(0), RUNS[:11], 150

    def verdict(gain):
        errors = rng.lognormal(0, 1.5, networks) * rng.lognormal(0, scatter, (len(runs), networks))
        errors[4] *= 1 - gain
        found = [
            VariantResult(run, None, Errors(own, own, own * 0)) for run, own in zip(runs, errors, strict=True)
        ]
        return judge(Gate(), found).saturation

    limit = 0.05 + 3 * (0.05 * 0.95 / trials) ** 0.5
    assert np.mean([verdict(0) == "rejected" for _ in range(trials)]) < limit
    assert np.mean([verdict(0.06) == "saturated" for _ in range(trials)]) < limit
