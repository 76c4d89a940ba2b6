"""All scenarios. A tie between two models follows from symmetry, or is solved numerically."""

from calibration.scenarios import (
    dependence,
    factor,
    glm,
    mixed,
    mixture,
    nested,
    ordinal,
    regression,
    time_series,
)

SCENARIOS = [
    *regression.SCENARIOS,
    *glm.SCENARIOS,
    *factor.SCENARIOS,
    *ordinal.SCENARIOS,
    *mixture.SCENARIOS,
    *dependence.SCENARIOS,
    *nested.SCENARIOS,
    *mixed.SCENARIOS,
    *time_series.SCENARIOS,
]
