"""The comparison of a pair by held-out losses, where no in-sample test applies."""

from math import isfinite

from whichmodel.base.errors import UnavailableError
from whichmodel.comparison.forecasts.losses import compute_losses, is_walk_forward
from whichmodel.comparison.forecasts.testing import run_clark_west, run_diebold_mariano
from whichmodel.comparison.pairs.statistics import PairStatistics
from whichmodel.comparison.relation import classify_relation, is_larger_model
from whichmodel.comparison.state import ComparisonState


def needs_held_out_test(state: ComparisonState, a: str, b: str) -> bool:
    """Return whether a model lacks a likelihood, or the folds ask about forecasts of the future."""
    if not {a, b} <= state.aligned.fits.keys():
        return False
    if all(isfinite(state.fits[name].loglik) for name in (a, b)):
        return is_walk_forward(state, state.held_out)
    return any(ranking.criterion.is_held_out for ranking in state.rankings.values())


def compare_held_out_pair(state: ComparisonState, a: str, b: str) -> PairStatistics:
    """Test the held-out criterion that has the highest priority in the comparison."""
    criteria = [item.criterion for item in state.rankings.values() if item.criterion.is_held_out]
    losses = compute_losses(
        state, max(criteria, key=lambda item: item.priority).name if criteria else None
    )
    smaller, larger = (b, a) if is_larger_model(state.fits[a], state.fits[b]) else (a, b)
    small, large = state.fits[smaller], state.fits[larger]
    has_likelihoods = isfinite(small.loglik + large.loglik)
    relation = classify_relation(small, large) if has_likelihoods else "unknown"
    test, clark_west = run_diebold_mariano(state, losses, a, b), None
    note = "There is no in-sample test, because a model has no likelihood."
    if has_likelihoods:
        note = "The folds are walk-forward, so no in-sample test is shown."
    if reason := state.error_estimator.check_block_count(losses.scores[a].units):
        note = f"There is no test, because {reason}."
    elif relation == "nested":
        try:
            clark_west = run_clark_west(state, compute_losses(state, "cv_mse"), smaller, larger)
        except UnavailableError:
            note += " The Clark-West test needs point forecasts."
    return PairStatistics(
        a,
        b,
        relation,
        larger,
        large.n_params - small.n_params,
        large.loglik - small.loglik,
        {},
        note,
        loss=losses.criterion.name,
        loss_difference=test.difference,
        loss_se=test.se,
        p_dm=test.p if isfinite(test.p) else None,
        p_cw=None if clark_west is None else clark_west.p,
    )
