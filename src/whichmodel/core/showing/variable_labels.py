"""The descriptions that a Stata or SPSS file gives its columns, in a result's tables."""

import pandas as pd

from whichmodel.core.table.dataset import Dataset
from whichmodel.core.table.moments import Moments

_VARIABLE_LEVEL_NAMES = ("variable", "item")


def add_variable_labels(frame: pd.DataFrame, data: Dataset | Moments | None) -> pd.DataFrame:
    """Append the column `label`, if `frame` is indexed by variables that `data` describes."""
    level = next((name for name in _VARIABLE_LEVEL_NAMES if name in frame.index.names), None)
    if level is None or not isinstance(data, Dataset) or "label" in frame:
        return frame
    label_by_name = data.variable_labels
    labels = [label_by_name.get(name, "") for name in frame.index.get_level_values(level)]
    return frame.assign(label=labels) if any(labels) else frame


def build_variable_table(data: Dataset | Moments | None) -> pd.DataFrame:
    """Return the `label` of each column of `data` that has one."""
    labels = data.variable_labels if isinstance(data, Dataset) else {}
    return pd.DataFrame({"label": labels}).rename_axis("variable")
