"""The format-independent description of a result, from which every output is rendered.

Every result imports this module, so it must not import a renderer or a rendering library.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Literal

import pandas as pd

from whichmodel.base.diagnostics import Diagnostic

NOTE_ATTRIBUTE = "note"
"""The key in `DataFrame.attrs` of a note that is displayed below any table of that frame."""

type Mark = Literal["best", "close", "barred"]
"""The highlight of a table cell or of a point in a `differences` chart.

- "best": the best value, or tied with it. `*` in the terminal and HTML, and bold in the other
  formats that show marks, xlsx included.
- "close": not distinguishable from the best. `~` in the terminal, and a dagger in HTML, Markdown
  and LaTeX.
- "barred": ineligible for selection, for example after a failed fit. `!` in the terminal, HTML,
  Markdown and LaTeX.
"""


@dataclass(frozen=True)
class Heading:
    """The label and number format of one column of a `Table`.

    Attributes:
        key: The column's key in `Table.frame`.
        label: The header text.
        group: A spanning header over adjacent columns with the same `group`. If a wide table is
            split into panels, these columns stay in one panel where they fit.
        decimals: The number of decimal places. By default, it is chosen from the magnitude of the
            values, or is 1 for percentages. The "p" style ignores it.
        style: "number" for fixed or scientific notation, "percent" to display 0.25 as 25.0%, or
            "p" for p-values, which have three decimal places or read "<0.001".
        definition: The meaning of `label`. It is appended to the table's note as
            "label: definition."
    """

    key: Hashable
    label: str
    group: str = ""
    decimals: int | None = None
    style: Literal["number", "percent", "p"] = "number"
    definition: str = ""


DEFAULT_HEADINGS = {
    heading.key: heading
    for heading in (
        Heading("n_obs", "n"),
        Heading("n_params", "k", definition="parameters"),
        Heading("loglik", "loglik", decimals=1),
        Heading("loglik_mcse", "MCSE", decimals=2, definition="Monte Carlo error of loglik"),
        Heading("r2", "R2", decimals=3),
        Heading("chisq", "chisq", decimals=1),
        *(Heading(key, key.upper(), decimals=3) for key in ("cfi", "tli", "rmsea", "srmr")),
        *(Heading(key, "p", style="p") for key in ("p", "pvalue", "p_value", "p-value")),
        Heading("rmsea_low", "RMSEA low", decimals=3),
        Heading("rmsea_high", "RMSEA high", decimals=3),
        Heading("rmsea_pvalue", "RMSEA p", style="p", definition="of RMSEA at most 0.05"),
        Heading("mi", "MI", decimals=2, definition="expected fall in chi-square if freed"),
        Heading("epc", "EPC", decimals=3, definition="expected change of the parameter"),
        Heading("standardised_epc", "standardised EPC", decimals=3),
        Heading("blrt_p", "BLRT p", style="p", definition="bootstrap test against one fewer"),
        Heading("entropy", "entropy", decimals=2),
        Heading(
            "smallest", "smallest", style="percent", definition="share of the smallest component"
        ),
        Heading("reached", "reached", definition="starts that found this optimum"),
        Heading("mcse", "MCSE", decimals=2),
        Heading("max_k", "max k", decimals=2, definition="largest Pareto k"),
        Heading("n_high_k", "high k", definition="units above its threshold"),
        Heading("n_refitted", "refits"),
        Heading("rhat", "R-hat", decimals=3),
        Heading("ess_bulk", "bulk ESS", decimals=0),
        Heading("ess_tail", "tail ESS", decimals=0),
    )
}


def get_default_heading(key: str, group: str = "") -> Heading:
    """Return the conventional heading of the statistic `key`, under the spanning header `group`.

    A `key` that is not in `DEFAULT_HEADINGS` is its own label, with spaces for underscores.
    """
    return replace(DEFAULT_HEADINGS.get(key) or Heading(key, key.replace("_", " ")), group=group)


@dataclass(frozen=True, eq=False)
class Table:
    """A DataFrame with its display settings.

    The terminal, HTML, Markdown and LaTeX apply all the settings. CSV, TSV, xlsx and JSON hold
    every row and column of `frame`, unrounded and in the order of `frame`.

    Attributes:
        title: The caption, worksheet name and default JSON key. It may be empty, and is not
            displayed above the table if it equals the document's title.
        frame: The values. The index labels the rows, and is omitted if it is an unnamed
            `RangeIndex` that starts at 0.
        headings: The columns to display, in order. By default, all columns are displayed, and the
            outer levels of a column `MultiIndex` become spanning headers.
        marks: The highlight of each marked cell, by (row label, column key): "best", "close"
            (not distinguishable from the best) or "barred" (ineligible for selection).
        legend: The meaning of each mark in this table. Only marks that are displayed are listed.
        note: Text to display below the table.
        row_priority: All row labels, most important first. An output with a row limit keeps the
            first of these. By default, it keeps the first rows of `frame`.
        sort_by_priority: Whether to display the rows in the order of `row_priority`.
        optional_columns: Sets of column keys, least important first. The terminal omits as many
            of these sets as it takes to print the table in one piece. It needs `headings`.
        in_preview: Whether the terminal and notebooks display the table. Files always hold it.
        max_preview_rows: The number of rows that they display, if not the default.
    """

    title: str
    frame: pd.DataFrame
    headings: Sequence[Heading] | None = None
    marks: Mapping[tuple[Hashable, Hashable], Mark] = field(default_factory=dict)
    legend: Mapping[Mark, str] = field(default_factory=dict)
    note: str = ""
    row_priority: Sequence[Hashable] = ()
    sort_by_priority: bool = False
    optional_columns: Sequence[Collection[Hashable]] = ()
    in_preview: bool = True
    max_preview_rows: int | None = None


class RowRole(IntEnum):
    """The role of a data row in one cross-validation split, as coded in a `folds` chart."""

    TRAIN = 0
    TEST = 1
    PURGED = 2
    EMBARGOED = 3
    UNUSED = 4


type ChartKind = Literal[
    "differences",
    "complexity",
    "pointwise",
    "cumulative",
    "curves",
    "smooth",
    "forecast",
    "volatility",
    "states",
    "folds",
    "pareto_k",
    "residuals",
    "scree",
    "loadings",
    "profiles",
    "rates",
    "bars",
]


@dataclass(frozen=True, eq=False)
class Chart:
    """The data of one figure.

    `kind` determines the layout of `table`. In general, `table.index.name` and
    `table.columns.name` label the axes.

    - "differences": a row per model, with the columns `diff` (from the best score), `se` (NaN for
      no error bar) and `mark` (a `Mark`, or ""). `table.columns.name` is required.
    - "complexity": indexed by parameter count, with a column per criterion and optionally the
      column `in sample`.
    - "pointwise": indexed by x coordinate, with the columns `difference` and `label`.
    - "cumulative": indexed by time, with a column per line.
    - "curves": indexed by the predictor. The first column is the observed outcome, and each
      further column is a fitted curve. A column is NaN where it has no point.
    - "smooth": indexed by the predictor, with the columns `estimate`, `low` and `high`. Rows in
      which these are NaN mark the observed values, and may have a partial `residual`.
    - "forecast": indexed by time, with the columns `observed`, `prediction`, `low` and `high`.
    - "volatility": indexed by time, with one column of standard deviations.
    - "states": indexed by time, with a column of probabilities per hidden state.
    - "folds": a row per split and a column per data row, labelled by sorted numbers or dates.
      Each cell is a `RowRole`.
    - "pareto_k": a row per unit, with the columns `k` and `threshold`.
    - "residuals": indexed by normal quantile, with the columns `residual`, `low` and `high`.
    - "scree": a row per eigenvalue, indexed from 1, with the columns `observed` and `reference`.
    - "loadings": standardised loadings, with a row per variable and a column per factor. A
      loading that is fixed at 0 is NaN.
    - "profiles": a row per variable and a column per class. `table.columns.name` labels the values.
    - "rates": indexed by (sample size, criterion, outcome), with the columns `rate`, `low` and
      `high`, each between 0 and 1.
    - "bars": a row per bar, and one column of heights whose key labels the y axis.

    Attributes:
        kind: The type of figure, and the name by which `plot(kind)` selects it.
        title: The title above the axes.
        table: The data, in the layout of `kind`.
        caption: An explanation that the HTML report displays below the figure.
        in_report: Whether the HTML report includes the figure. `plot` can draw it either way.
    """

    kind: ChartKind
    title: str
    table: pd.DataFrame
    caption: str = ""
    in_report: bool = True


@dataclass(frozen=True)
class MethodSentence:
    """A sentence of the methods paragraph. Equal sentences are written once.

    Attributes:
        text: The sentence, with its author-year citations.
        citation_keys: The keys of the works that `text` cites, such as "akaike1974". Each must be
            in `whichmodel/report/references.toml`, which supplies the reference list.
    """

    text: str
    citation_keys: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Document:
    """The content of a result, from which its text, HTML, JSON, figures and files are rendered.

    A subclass of `whichmodel.core.showing.shown.Shown` returns one from its `document` property.
    `Table`, `Heading`, `Chart` and `MethodSentence` are in `whichmodel.report.document`.

    Content that the terminal does not print may be expensive to compute, so those fields are
    functions. Each is called only by the formats that need it, and possibly more than once.

    Attributes:
        title: The top-level heading.
        tables: The main tables. A CSV or TSV file holds only the first.
        subtitle: A line of text below the title.
        verdict: The conclusion, in plain text. A blank line starts a new paragraph.
        diagnostics: Warnings about the result. Equal messages are displayed once, with the names
            of their models.
        charts: Returns the charts, of which the first is the default figure. It receives the
            extra keyword arguments of `plot`, and must also be callable without arguments.
        supplements: Returns further tables for HTML reports, Markdown, LaTeX and xlsx.
        details: Returns further tables for HTML reports and xlsx only.
        methods: Returns the sentences of the methods paragraph in HTML reports, Markdown and
            xlsx. The software versions and the reference list are added to them.
        data: Returns the content of the JSON output, which may include DataFrames, Series, arrays
            and dataclasses. By default, the JSON has the keys `tables`, `verdict` and
            `diagnostics`.
        opens_with_verdict: Whether the terminal and notebooks display the verdict first, with its
            first paragraph as a headline. Otherwise it follows the tables.
        max_terminal_notes: The number of distinct diagnostics that the terminal prints. The rest
            are counted.
    """

    title: str
    tables: Sequence[Table]
    subtitle: str = ""
    verdict: str = ""
    diagnostics: Sequence[Diagnostic] = ()
    charts: Callable[..., Iterable[Chart]] = tuple
    supplements: Callable[[], Iterable[Table]] = tuple
    details: Callable[[], Iterable[Table]] = tuple
    methods: Callable[[], Iterable[MethodSentence]] = tuple
    data: Callable[[], Mapping[str, object]] | None = None
    opens_with_verdict: bool = False
    max_terminal_notes: int = 12
