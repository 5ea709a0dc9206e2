"""The estimators' parameters that decide a plan, checked."""

from dataclasses import dataclass
from typing import Any

from ..base._scalars import read_choice
from ..guide._guide import GuideSettings, read_guide_settings
from ..guide._registry import RELATIONS
from ..problem._options import Model, Options, read_model, read_sample_options

SMOOTH_REG = 0.025  # for the refined cost: a smaller one trusts single rows too much
_PAPER_REG = 0.005


@dataclass(frozen=True)
class Settings:
    model: Model
    options: Options
    guide: GuideSettings | None  # of the paper's relation; None for diffusion, which is refined

    @property
    def refines(self) -> bool:
        return self.guide is None


def read_settings(
    relation: str,
    reg: float | str | None,
    rho: Any,
    divergence: Any,
    model: str = "rl",
    alpha: float = 0.5,
    mass: float | None = None,
    unbalanced: Any = None,
) -> Settings:
    diffuses = read_choice("relation", relation, RELATIONS) == "diffusion"
    if isinstance(reg, str):
        read_choice("reg", reg, ["auto"], ", a number or None")
        reg = SMOOTH_REG if diffuses else _PAPER_REG
    return Settings(
        read_model(model, alpha, mass, unbalanced),
        read_sample_options(reg, None, None),
        None if diffuses else read_guide_settings("softmax", rho, divergence),
    )
