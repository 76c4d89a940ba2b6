"""The base class of the time-series candidates."""

from whichmodel.core.table.dataset import Dataset
from whichmodel.families.time_series.fit import TimeSeriesFit
from whichmodel.families.time_series.specification import TimeSeriesSpecification


class TimeSeriesModel(TimeSeriesSpecification):
    """A model of one series. A family supplies the abstract members of its base class."""

    @property
    def fit_type(self) -> type[TimeSeriesFit]:
        """The class of this model's fits, which a family can replace."""
        return TimeSeriesFit

    def fit(self, data: Dataset, seed: int) -> TimeSeriesFit:
        """Fit the series by maximum likelihood, from several starts.

        Args:
            data: Every step, in time order. A step with a missing value is a gap.
            seed: Fixes the starts.

        Returns:
            The fitted model.

        Raises:
            InputError: The series is too short or constant, or has a value outside the support.
            FitError: No start has a finite likelihood.
        """
        encoder = self.encode_series(data)
        return self.fit_type(self, encoder, self.estimate_series(encoder.series, seed), seed)
