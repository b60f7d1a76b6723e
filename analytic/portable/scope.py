"""Which networks an engine can take, and what it gives up for those that are not of WhestBench's kind."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sampling.portable.model import Model

from .settings import Settings


def obstacle(settings: Settings, activations: Sequence[str]) -> str | None:
    """Why an engine with these settings cannot run on these activations, to follow its name."""
    others = [name for name in activations[:-1] if name != "relu"]
    others += {activations[-1]} - {"relu", "linear"}
    if others and _needs_relu(settings):
        return f"takes only ReLUs and a linear output, not {others[0]}: use covariance or k3-simple"
    return None


def _needs_relu(settings: Settings) -> bool:
    """All that goes beyond ARC's terms is derived for the ReLU."""
    further = (
        settings.second_order_pairs or settings.second_order_leg or settings.folds or settings.chain_ages
    )
    shortened = settings.residual_rank is not None or settings.compression or settings.bent_links
    return bool(
        settings.cuts or settings.corrected_slopes or (settings.third_order and (further or shortened))
    )


def adapted(settings: Settings, model: Model) -> Settings:
    if not model.form:
        return settings
    if why := obstacle(settings, model.activations):
        raise ValueError(f"this preset {why}")
    return replace(
        settings,
        sphere=settings.sphere and model.homogeneous,
        exact_first_layer=settings.exact_first_layer and not model.biased and model.activations[0] == "relu",
        rescaled=settings.rescaled and model.scalable,
        fourth_order="metric" if settings.fourth_order == "arc" else settings.fourth_order,
    )
