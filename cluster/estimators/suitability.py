"""Whether a method can be scored on some networks, and what would make its score misleading."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.estimators.imports import ALLOWED, RULE
from cluster.estimators.methods import Baseline, Method, Preset, Submission
from sampling.errors import UserError
from sampling.portable import baselines
from truth.scoring.rules import Rules
from truth.scoring.scores import MethodScore
from truth.scoring.targets import Target
from truth.selector import shape_name

if TYPE_CHECKING:
    from analytic.portable.learned import Learned


def cautions(
    name: str, method: Method, targets: Sequence[Target], score: MethodScore | None = None
) -> Iterator[str]:
    failed = score and score.failures
    if isinstance(method, Submission):
        from cluster.estimators.corrected import corrected_cautions, late_cautions

        yield from corrected_cautions(name, method, [it.name for it in targets], [it.sizes for it in targets])
        yield from late_cautions(name, method, score.networks if score else ())
    if isinstance(method, Preset):
        yield from _learning_cautions(name, method, targets)
    elif isinstance(method, Submission) and not failed and (forbidden := sorted(_forbidden_imports(method))):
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


@lru_cache(8)
def _learned(method: Preset) -> Learned:
    from analytic.portable import presets
    from analytic.portable.learned import Learned

    return Learned.parse(method.learned) if method.learned else presets.load(method.name)


def _learning_cautions(name: str, method: Preset, targets: Sequence[Target]) -> Iterator[str]:
    learned = _learned(method)
    if seen := len({target.name for target in targets} & set(learned.seen)):
        yield (
            f"{name} was trained or selected on {seen} of these networks, which flatters it: "
            "score it on others, or see the held-out figure that its training printed."
        )
    sizes, form = learned.engine.sizes, learned.engine.form
    if sizes and (others := sum((list(target.sizes), target.form) != (sizes, form) for target in targets)):
        kind = f" of {form or 'ReLUs without biases'}" * any(target.form != form for target in targets)
        yield (
            f"{name} corrects only {shape_name(sizes)} networks{kind}: "
            f"on {others} of these it is the preset {learned.preset} alone."
        )


def obstacle(method: Method, target: Target) -> str | None:
    """Why the method is left out for this network, to follow "it"."""
    if isinstance(method, Preset) and target.form:
        from analytic.weights_file import obstacle_to

        return obstacle_to(_learned(method), target.activations)
    if isinstance(method, Submission) and (target.form or len(set(target.sizes)) > 1):
        return (
            "gets WhestBench's MLP, which has layers of one width, only ReLUs and no biases: "
            "score an .npz of predictions instead"
        )
    return None


def check_spend(name: str, method: Baseline, target: Target, rules: Rules) -> None:
    if (method.flops or 0) > rules.budget:
        raise UserError(
            f"{name} would spend {method.flops:.3g} FLOPs, past the budget of {rules.budget:.3g}: "
            "lower --flops or raise --budget"
        )
    least = baselines.least_flops(method.name, target.sizes, target.activations, target.biased)
    if baselines.allowance(rules.budget, method.flops) < least:
        raise UserError(f"{name} needs {least:,} FLOPs for one point of {target.name}: raise --flops")
