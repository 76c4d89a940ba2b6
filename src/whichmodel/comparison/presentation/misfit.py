"""Where one model of a comparison misfits."""

from dataclasses import dataclass

from whichmodel.base.errors import UnavailableError
from whichmodel.core.capabilities.fit_indices import LocatesMisfit
from whichmodel.core.model import Fit
from whichmodel.core.showing.shown import Shown
from whichmodel.report.document import Document, Heading, Table, get_default_heading

_MAX_PREVIEW_ROWS = 15


@dataclass(frozen=True, eq=False, repr=False)
class Misfit(Shown):
    """The modification indices and residual correlations of `fit`, whose model is `name`."""

    name: str
    fit: Fit

    @property
    def document(self) -> Document:
        if not isinstance(self.fit, LocatesMisfit):
            raise UnavailableError(
                "Modification indices and residual correlations need a factor or path model.",
                model=self.name,
            )
        indices, residuals = self.fit.modification_indices(), self.fit.residual_correlations()
        index_headings = [get_default_heading(key) for key in indices]
        residual_headings = [Heading(key, str(key), decimals=2) for key in residuals]
        return Document(
            title=f"Misfit of {self.name}",
            subtitle=f"n = {self.fit.n_obs:,}.",
            tables=[
                Table(
                    "Modification indices",
                    indices,
                    index_headings,
                    max_preview_rows=_MAX_PREVIEW_ROWS,
                ),
                Table("Residual correlations", residuals, residual_headings),
            ],
            verdict="A parameter that is freed for its index was chosen on these rows, so its test "
            "and the criteria of the modified model are optimistic. Confirm it on new data.",
            diagnostics=self.fit.diagnostics,
            data=lambda: {"modification_indices": indices, "residual_correlations": residuals},
        )
