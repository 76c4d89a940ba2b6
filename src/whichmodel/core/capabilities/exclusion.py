"""Fits that exclude some criteria from the verdict, such as those selected by a search."""

from abc import ABC, abstractmethod

from whichmodel.base.diagnostics import Diagnostic

POST_SELECTION = Diagnostic(
    "post_selection",
    "The model was chosen by a search of these rows, so every score but cross-validation is "
    "optimistic.",
)
POST_SELECTION_REASON = (
    "post-selection scores are optimistic for models found by searching the same rows"
)


class HasExclusionReason(ABC):
    @abstractmethod
    def get_exclusion_reason(self, refits: bool) -> str | None:
        """Return why a criterion misrepresents this fit, or None if it does not.

        `refits` is true of a criterion that refits the model in each fold. The reason completes
        "excluded from the verdict, because", and has no full stop.
        """


class SelectedBySearch(HasExclusionReason):
    """A fit whose form was selected on the rows that it was then fitted to.

    Its forecasts repeat the search on the training rows, and so score the search itself.
    """

    @property
    @abstractmethod
    def selected_formula(self) -> str:
        """The formula that the search selected on all rows."""

    @property
    @abstractmethod
    def fold_agreement(self) -> float | None:
        """The proportion of folds that selected the same formula; None before cross-validation."""

    def get_exclusion_reason(self, refits: bool) -> str | None:
        return None if refits else POST_SELECTION_REASON
