"""Which of the models is asked for, where one function offers them all."""

import math
from dataclasses import dataclass
from typing import Any

from ..base._scalars import read_choice, read_fraction, read_number, read_sides


@dataclass(frozen=True)
class Model:
    name: str = "rl"  # what joins G: nothing, a ground cost ("kp") or the structures ("gw")
    alpha: float = 0.5
    mass: float | None = None  # of a partial plan
    strengths: tuple[float, float] | None = None  # of an unbalanced plan's penalties

    @property
    def balanced(self) -> bool:
        return self.mass is None and self.strengths is None


def read_model(model: str, alpha: float, mass: float | None, unbalanced: Any) -> Model:
    model, alpha = read_choice("model", model, ("rl", "kp", "gw")), read_fraction("alpha", alpha)
    if unbalanced is not None and (mass is not None or model == "gw"):
        raise ValueError(
            f"There is no solver for unbalanced= together with "
            f"""{"mass=" if mass is not None else 'model="gw"'}. Use mass= alone, or unbalanced= """
            'with model "rl" or "kp".'
        )
    strengths = None if unbalanced is None else read_penalties("unbalanced", unbalanced)
    return Model(model, alpha, read_mass("mass", mass), strengths)


def read_mass(name: str, value: Any) -> float | None:
    if value is None:
        return None
    return read_number(name, value, "a number or None", lambda x: not math.isnan(x))


def read_penalties(name: str, value: Any) -> tuple[float, float]:
    """The strengths of the KL penalties on the source's and the target's marginal."""
    expected = "above 0 (inf keeps a marginal exact, a small value all but frees it)"
    source, target = read_sides(name, value)
    return (
        read_number(name, source, expected, lambda x: x > 0),
        read_number(name, target, expected, lambda x: x > 0),
    )
