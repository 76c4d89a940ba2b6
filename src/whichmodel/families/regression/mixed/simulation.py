"""Simulation from a mixed model. Every group gets new effects."""

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.core.frequencies import Frequencies
from whichmodel.core.grouping import is_constant_within
from whichmodel.core.table.columns import Categories
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.regression.mixed.design import MixedDesign
from whichmodel.families.regression.mixed.prediction import (
    compute_auxiliary,
    compute_fixed_predictor,
)
from whichmodel.families.regression.mixed.random_design import RandomBlock, find_label_column
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate
from whichmodel.families.regression.penalised.problem import PenalisedProblem
from whichmodel.families.regression.simulation import sample_case_outcomes
from whichmodel.families.regression.specification import RegressionSpecification
from whichmodel.formulas.values import format_level


def resample_groups(
    design: MixedDesign, model: RegressionSpecification, n: int, rng: np.random.Generator
) -> tuple[IntArray, Dataset]:
    """Draw whole groups with replacement until they have `n` cases, and give them new labels.

    The groups are those of the largest factor that is nested in no other. The factors nested in it
    get new labels too, and those crossed with it keep their number of groups.

    Returns:
        The index of each new row among the fitted rows, and the new rows.

    Raises:
        InputError: No column can hold the new labels, since all are predictors too.
    """
    data, block = design.encoder.training_data, _select_resampled_block(design)
    codes = block.factor.codes
    sizes, case_counts = np.bincount(codes), np.bincount(codes, data.frequencies)
    groups = np.empty(0, dtype=int)
    while (deficit := n - case_counts[groups].sum()) > 0:
        draws = rng.integers(len(sizes), size=int(deficit / case_counts.mean()) + 1)
        groups = np.append(groups, draws)
    copies = np.repeat(np.arange(len(groups)), sizes[groups])
    offsets = np.arange(len(copies)) - (sizes[groups].cumsum() - sizes[groups])[copies]
    rows = np.argsort(codes, kind="stable")[(sizes.cumsum() - sizes)[groups[copies]] + offsets]
    counts = np.ones_like(rows) if data.frequencies is None else data.frequencies[rows]
    counts = np.minimum(counts, n - (counts.cumsum() - counts))
    rows, copies, counts = rows[counts > 0], copies[counts > 0], counts[counts > 0]
    sample = data.take(rows)
    names = _list_label_columns(design, block, _list_predictor_columns(model))
    sample = sample.with_columns(
        {name: _relabel(sample.categories(name), copies) for name in names}
    )
    return rows, sample.with_frequencies(None if data.frequencies is None else counts)


def _list_predictor_columns(model: RegressionSpecification) -> set[str]:
    """Return the columns that `model` reads other than as groups."""
    formula = model.parsed_formula
    slopes = (variable for item in formula.random_terms for term in item.terms for variable in term)
    others = (variable for item in model.auxiliary_formulas.values() for variable in item.variables)
    nodes = (formula.response, *formula.variables, *model.offset_nodes, *slopes, *others)
    return {name for node in nodes for name in node.get_column_names()}


def _select_resampled_block(design: MixedDesign) -> RandomBlock:
    blocks = design.blocks
    return next(
        block
        for index, block in reversed(list(enumerate(blocks)))
        if not any(block.factor.is_nested_in(outer.factor) for outer in blocks[:index])
    )


def _list_label_columns(
    design: MixedDesign, resampled: RandomBlock, predictor_columns: set[str]
) -> list[str]:
    """Return the columns that identify the groups of `resampled`, or groups within them."""
    data, names = design.encoder.training_data, []
    nested = [block for block in design.blocks if block.factor.is_nested_in(resampled.factor)]
    reserved = predictor_columns.union(
        name
        for block in design.blocks
        if block not in nested
        for variable in block.variables
        for name in variable.get_column_names()
    )
    for block in nested:
        columns = filter(None, map(find_label_column, block.variables))
        if not (free_columns := [name for name in columns if name not in reserved]):
            raise InputError(
                f"New groups of {block.factor.name} cannot be simulated, because it has no column "
                "that serves only as its label.",
                hint="Put the groups in a column of their own.",
            )
        names += free_columns
    # A rival model may have a random effect for groups within these.
    names += [
        name
        for name in data.names
        if name not in reserved
        and isinstance(column := data[name], Categories)
        and len(column.levels) > resampled.factor.group_count
        and is_constant_within(resampled.factor.codes, column.codes + 1)
    ]
    return list(dict.fromkeys(names))


def _relabel(column: Categories, copies: IntArray) -> Categories:
    """Append to each label the number of the drawn group that its row is in."""
    level_count = len(column.levels)
    cells, codes = np.unique(copies * level_count + column.codes, return_inverse=True)
    pairs = (divmod(cell, level_count) for cell in cells.tolist())
    labels = tuple(f"{format_level(column.levels[code])} #{copy + 1}" for copy, code in pairs)
    return Categories(codes, labels, is_declared=True)


def sample_outcomes(
    problem: PenalisedProblem, estimate: PenalisedEstimate, rng: np.random.Generator
) -> tuple[IntArray, FloatArray, Frequencies]:
    """Draw the effects of every group of `problem`, and then the outcome of every case.

    Returns:
        For each new row: the index of its row in `problem`, the outcome, and the number of cases.
    """
    eta = compute_fixed_predictor(problem, estimate.parameters)
    for grouping, factor in zip(problem.groupings, estimate.factors, strict=True):
        effects = factor @ rng.standard_normal((len(factor), grouping.level_count))
        eta += (effects[:, grouping.levels] * grouping.design).sum(axis=0)
    distribution, response = problem.distribution, problem.response
    auxiliary = compute_auxiliary(problem, estimate.parameters)
    if response.frequencies is None:
        y = distribution.sample_response(eta, response.weights, auxiliary, rng)
        return np.arange(len(y)), y, None
    blocks, y = sample_case_outcomes(
        distribution, eta, response.weights, auxiliary, response.frequencies, rng
    )
    return blocks.rows, y, blocks.frequencies
