"""Whether a method can be scored on some networks, and what would make its score misleading."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cluster.estimators.imports import ALLOWED, RULE
from cluster.estimators.methods import Baseline, Method, Predictions, Preset, Submission
from sampling.errors import UserError
from sampling.portable import baselines
from truth.scoring.rules import Rules
from truth.scoring.scores import MethodScore
from truth.scoring.targets import Target
from truth.selector import shape_name


def cautions(name: str, method: Method, targets: Sequence[Target], score: MethodScore) -> Iterator[str]:
    if isinstance(method, Preset):
        yield from _learning_cautions(name, method, targets)
    elif (
        isinstance(method, Submission)
        and not score.failures
        and (forbidden := sorted(_forbidden_imports(method)))
    ):
        yield f"{name} imports {' and '.join(forbidden)}, whose work is missing from its FLOPs: {RULE}."


def _forbidden_imports(submission: Submission) -> set[str]:
    """Of the files that its entry can reach, also in functions that no run has called."""
    own: dict[str, list[Path]] = {}
    for folder, below, files in os.walk(submission.entry.parent):
        below[:] = [it for it in below if submission.folder and it.isidentifier() and it != "venv"]
        for path in (Path(folder, file) for file in files if file.endswith(".py")):
            for part in path.relative_to(submission.entry.parent).with_suffix("").parts:
                own.setdefault(part, []).append(path)
    modules, reached, waiting = set(), {submission.entry}, [submission.entry]
    while waiting:
        with suppress(OSError, SyntaxError, ValueError):  # which its run has reported
            for module in _imports(ast.parse(waiting.pop().read_bytes())):
                modules.add(module)
                waiting += (new := set(own.get(module, ())) - reached)
                reached |= new
    return {it for it in modules - ALLOWED - own.keys() if not (submission.entry.parent / it).is_dir()}


def _imports(node: ast.AST) -> Iterator[str]:
    """The packages that are imported unconditionally."""
    if isinstance(node, ast.Import):
        yield from (alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield (node.module or "").partition(".")[0]
    elif not isinstance(node, ast.If | ast.Try):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child)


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
    if not target.plain:
        raise UserError(
            f"{name} takes no biases and only ReLUs, unlike {target.name}: score an .npz of predictions instead"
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
