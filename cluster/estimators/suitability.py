"""Whether a method can be scored on some networks, and what would make its score misleading."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress

from cluster.estimators.methods import Baseline, Method, Predictions, Preset, Submission
from sampling.errors import UserError
from sampling.portable import baselines
from truth.scoring.rules import Rules
from truth.scoring.targets import Target, shape_name

GRADER_LACKS = {"numba", "numpy", "scipy", "torch"}


def cautions(name: str, method: Method, targets: Sequence[Target]) -> Iterator[str]:
    if isinstance(method, Preset):
        yield from _learning_cautions(name, method, targets)
    elif isinstance(method, Submission) and (lacking := sorted(GRADER_LACKS & _imports(method))):
        yield (
            f"{name} imports {' and '.join(lacking)}, whose work is missing from its FLOPs, "
            "and which the official grader lacks: use flopscope.numpy."
        )


def _imports(submission: Submission) -> set[str]:
    """The packages that its files import unconditionally."""
    modules: set[str] = set()
    for path in submission.entry.parent.glob("*.py") if submission.folder else [submission.entry]:
        with suppress(OSError, SyntaxError, ValueError):  # which its run has reported
            for node in ast.parse(path.read_bytes()).body:
                if isinstance(node, ast.Import):
                    modules.update(alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    modules.add(node.module or "")
    return {module.partition(".")[0] for module in modules}


def _learning_cautions(name: str, method: Preset, targets: Sequence[Target]) -> Iterator[str]:
    from analytic.portable import presets
    from analytic.portable.learned import Learned

    learned = Learned.parse(method.learned) if method.learned else presets.load(method.name)
    if seen := len({target.name for target in targets} & set(learned.seen)):
        yield (
            f"{name} was trained or selected on {seen} of these networks, which flatters it: "
            "score it on others, or see the held-out figure that its training printed."
        )
    sizes = learned.engine.sizes
    if sizes and (others := sum(list(target.sizes) != sizes for target in targets)):
        yield (
            f"{name} corrects only {shape_name(sizes)} networks: "
            f"on {others} of these it is the preset {learned.preset} alone."
        )


def check_fits(name: str, method: Method, target: Target, rules: Rules) -> None:
    if isinstance(method, Predictions):
        return
    if target.biased:
        raise UserError(
            f"{name} takes no biases, which {target.name} has: score an .npz of predictions instead"
        )
    if isinstance(method, Baseline):
        if (method.flops or 0) > rules.budget:
            raise UserError(
                f"{name} would spend {method.flops:.3g} FLOPs, past the budget of {rules.budget:.3g}: "
                "lower --flops or raise --budget"
            )
        least = baselines.least_flops(method.name, target.sizes)
        if baselines.allowance(rules.budget, method.flops) < least:
            raise UserError(f"{name} needs {least:,} FLOPs for one point of {target.name}: raise --flops")
    elif len(set(target.sizes[isinstance(method, Preset) :])) > 1:
        raise UserError(
            f"{name} needs layers of one width, unlike {target.name}'s: score an .npz of predictions"
        )
