"""The compiled forward and backward recursions. Arrays have shape (state, step)."""

from whichmodel.base.arrays import FloatArray
from whichmodel.numerics.compilation import compile_view_kernel


@compile_view_kernel
def run_forward(
    transitions: FloatArray, densities: FloatArray, predicted: FloatArray, totals: FloatArray
) -> None:
    """Fill `predicted` from its first column, and divide `densities` by their predictive `totals`.

    `predicted` has each state's probability, given the earlier steps.
    """
    state_count, step_count = densities.shape
    for step in range(step_count):
        if step:
            for target in range(state_count):
                probability = 0.0
                for source in range(state_count):
                    filtered = predicted[source, step - 1] * densities[source, step - 1]
                    probability += filtered * transitions[source, target]
                predicted[target, step] = probability
        total = 0.0
        for state in range(state_count):
            total += predicted[state, step] * densities[state, step]
        totals[step], inverse = total, 1 / total
        for state in range(state_count):
            densities[state, step] *= inverse


@compile_view_kernel
def run_backward(transitions: FloatArray, ratios: FloatArray) -> None:
    """Convert `ratios` of filtered to predicted probabilities into ratios of smoothed ones."""
    state_count, step_count = ratios.shape
    for step in range(step_count - 2, -1, -1):
        for source in range(state_count):
            factor = 0.0
            for target in range(state_count):
                factor += transitions[source, target] * ratios[target, step + 1]
            ratios[source, step] *= factor
