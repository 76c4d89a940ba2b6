"""The plan of a study, and the parsing of the arguments that it is built from."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass

from whichmodel.base.errors import InputError
from whichmodel.base.limits import REPLICATES, check_size_limit
from whichmodel.base.validation import validate_integer, validate_simulation_size
from whichmodel.comparison.arguments import assign_model_names
from whichmodel.comparison.compare import CompareOptions
from whichmodel.core.model import Candidate
from whichmodel.criteria.registry import parse_criteria

_DEFAULT_FOLDS = 10
"""The default of `compare`. A study file records `folds` even if the caller omitted it."""

type ReplicateKey = tuple[int, int]
"""The sample size and the zero-based draw index of a replicate."""


@dataclass(frozen=True)
class Plan:
    """What a study computes. The field names are keys of the study file, and must not change.

    Attributes:
        models: The names of the candidates.
        sizes: The sample sizes, in increasing order.
        draws: The number of draws at each sample size; the maximum over the criteria.
        draws_by_criterion: The number of draws for each criterion, or None if `compare` selects
            the criteria on each draw.
        seed: The seed from which each replicate's seed is derived.
        settings: The other keywords of `compare`, as text.
        source: A phrase that describes where the data are drawn from. A study resumes only if the
            phrase equals the saved one, so the existing phrases must not be reworded.
        true_model: The name of the data-generating candidate, if it is known.
        winners: In a stability check, the model that each criterion chose on the original data.
    """

    models: list[str]
    sizes: list[int]
    draws: int
    draws_by_criterion: dict[str, int] | None
    seed: int
    settings: dict[str, str]
    source: str
    true_model: str | None = None
    winners: dict[str, str] | None = None

    @property
    def replicate_count(self) -> int:
        """The number of replicates in the finished study."""
        return self.draws * len(self.sizes)

    def list_replicate_keys(self) -> list[ReplicateKey]:
        """Return each (n, draw), ordered so that an unfinished study covers every n equally."""
        return [(n, draw) for draw in range(self.draws) for n in self.sizes]

    def select_criteria(self, draw: int) -> list[str] | None:
        """Return the criteria to compute on `draw`, or None for the defaults of `compare`."""
        if self.draws_by_criterion is None:
            return None
        return [name for name, draw_count in self.draws_by_criterion.items() if draw < draw_count]


def parse_candidates(models: object) -> dict[str, Candidate]:
    """Convert `models` to candidates by name. A fit is replaced by its candidate."""
    candidates = {}
    for name, model in assign_model_names(models).items():
        candidate = getattr(model, "candidate", model)
        if not isinstance(candidate, Candidate):
            raise InputError("The model cannot be refitted to new data.", model=name)
        candidates[name] = candidate
    return candidates


def parse_sample_sizes(n: int | Iterable[int]) -> list[int]:
    """Return the distinct sample sizes in `n`, in increasing order."""
    if isinstance(n, Sized):
        check_size_limit(len(n), REPLICATES, "sample sizes in n")
    sizes: list[object] = list(n) if isinstance(n, Iterable) and not isinstance(n, str) else [n]
    if not sizes:
        raise InputError("n must give at least one sample size.")
    return sorted({validate_integer(size, "A sample size in n", minimum=2) for size in sizes})


def validate_study_size(
    sizes: list[int], draw_count: int, *, is_simulated: bool, has_frequencies: bool
) -> None:
    """Raise `InputError` if the study exceeds a size limit, before any data are drawn.

    `has_frequencies` says that a draw may be a table of counts, whose size does not depend on n.
    """
    if is_simulated:
        validate_simulation_size(max(sizes), has_frequencies)
    replicate_count = draw_count * len(sizes)
    check_size_limit(replicate_count, REPLICATES, "replicates", "Reduce draws (--draws).")


def parse_draws(
    draws: int | Mapping[str, int], criteria: str | Iterable[str] | None
) -> tuple[int, dict[str, int] | None]:
    """Return `Plan.draws` and `Plan.draws_by_criterion` for these arguments."""
    if not isinstance(draws, Mapping):
        draw_count = validate_integer(draws, "draws")
        names = [criterion.name for criterion in parse_criteria(criteria)]
        return draw_count, dict.fromkeys(names, draw_count) or None
    draw_counts = {
        criterion.name: validate_integer(draw_count, "draws")
        for key, draw_count in draws.items()
        for criterion in parse_criteria(key)
    }
    names = [criterion.name for criterion in parse_criteria(criteria)] or list(draw_counts)
    if not names or set(names) != set(draw_counts):
        raise InputError(
            f"draws names the criteria {list(draw_counts)}, but the study has {names}.",
            hint="Give one number, or one for each criterion.",
        )
    return max(draw_counts.values()), {name: draw_counts[name] for name in names}


def parse_seed(options: CompareOptions) -> int:
    """Return `Plan.seed` for `options`."""
    return validate_integer(options.get("seed", 0), "seed", minimum=0)


def collect_one_shot_folds(options: CompareOptions) -> CompareOptions:
    """Return `options` with an iterator in `folds` replaced by a list, which every draw can use."""
    folds = options.get("folds")
    return options | {"folds": list(folds)} if isinstance(folds, Iterator) else options


def serialise_settings(options: CompareOptions) -> dict[str, str]:
    """Return `Plan.settings` for `options`.

    `seed` has its own field, and `n_jobs` does not affect the results. An object, such as a
    splitter, is recorded by its class name; the file's probe detects a change in its parameters.
    """
    settings = {
        key: value for key, value in options.items() if key not in ("folds", "seed", "n_jobs")
    }
    settings["folds"] = options.get("folds", _DEFAULT_FOLDS)
    return {
        key: str(value) if isinstance(value, str | int | float | None) else type(value).__name__
        for key, value in settings.items()
    }
