"""The base class that makes a result printable, plottable and savable.

Renderers are imported on first use, because they load rich, Jinja and matplotlib.
"""

import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from whichmodel.report.document import Document

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Shown(ABC):
    """A result that is rendered from its `document`. A dataclass subclass needs `repr=False`."""

    @property
    @abstractmethod
    def document(self) -> Document:
        """The result as plain values."""

    def __str__(self) -> str:
        from whichmodel.report.terminal import render_text

        return render_text(self.document)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        from whichmodel.report.html import render_notebook_html

        return render_notebook_html(self.document)

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints. A number that is not finite becomes None."""
        from whichmodel.report.serialisation import serialise_document

        return serialise_document(self.document)

    def plot(self, kind: str | None = None, ax: Axes | None = None, **options: object) -> Axes:
        """Draw one figure.

        Args:
            kind: The kind of chart. By default, the result's main chart.
            ax: The axes to draw on. By default, new axes.
            options: Passed to the result's charts, such as `criterion` and `model`.

        Returns:
            The axes.

        Raises:
            InputError: The result has no chart of this `kind`, or does not take one of `options`.
        """
        from whichmodel.report.figures.drawing import plot_document

        return plot_document(self.document, kind, ax, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a report, a table or the main figure, in the format of the extension of `path`.

        Args:
            path: Ends in .html, .csv, .tsv, .json, .md, .tex, .xlsx, .txt, .png, .svg or .pdf.

        Raises:
            InputError: The extension is unknown, or `path` is an input file or is not writable.
        """
        from whichmodel.report.files import save_document

        save_document(self.document, path)
