"""No label is merged and no data row is lost, wherever in the file the evidence is."""

import numpy as np
import pandas as pd
import pytest

import whichmodel as wm
from whichmodel.reading import padded_numerals
from whichmodel.reading.tables import load_data


@pytest.mark.parametrize("index", [0, 400, 900])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("labels", [("1.1", "1.10"), ("7", "07"), ("250.1", "250.10")])
def test_load_data_keeps_labels_distinct_at_any_index(write_file, labels, separator, index):
    codes = [str(10 + row % 90) for row in range(900)]
    codes[index:index] = labels
    table = pd.DataFrame({"code": codes, "y": np.sin(range(902))})

    data = load_data(write_file(table.to_csv(index=False, sep=separator)))

    assert len(data.categories("code").levels) == 92


def test_load_data_keeps_late_long_ids_distinct(write_file):
    text = "id,y\n" + "1,2\n2,3\n" * 200 + ",1\n90071992547409921,4\n90071992547409922,5\n"

    assert len(load_data(write_file(text)).categories("id").levels) == 4


def test_load_data_rejects_total_that_may_be_coincidence(write_file):
    text = "firm,y\nShell,1\nBP,2\nTotal,3\nShell,1\nBP,2\nShell,2\n"

    with pytest.raises(wm.InputError, match=r"'Total' in column 'firm', line 4.*totals or data"):
        load_data(write_file(text))


def test_load_data_rejects_subtotals_of_which_one_differs(write_file):
    text = "firm,y\n" + "a,11\nb,20\nTotal,31\n" * 3 + "a,11\nb,20\nTotal,14\n"

    with pytest.raises(wm.InputError, match="totals or data"):
        load_data(write_file(text))


def test_load_data_drops_total_below_level_named_total(write_file):
    text = "firm,y\n" + "Shell,4\nTotal,7\nBP,5\n" * 10 + "Total,160\n"

    assert load_data(write_file(text)).numbers("y").tolist() == [4, 7, 5] * 10


@pytest.mark.parametrize("index", [0, 400])
def test_load_data_rejects_ambiguous_thousands_at_any_index(write_file, index):
    rows = ["a;120\n", "b;950\n"] * 200
    rows.insert(index, "a;1.234\n")

    with pytest.raises(wm.InputError, match="two ways"):
        load_data(write_file("g;y\n" + "".join(rows))).numbers("y")


@pytest.mark.parametrize("chunk_bytes", range(1, 9))
@pytest.mark.parametrize("text", ["y,g\n1,7\n2,07", "y,g\n1,1.1\n2,1.10", "y,g\n1,1.1\n2,1.100"])
def test_load_data_finds_padding_across_chunks(write_file, monkeypatch, text, chunk_bytes):
    monkeypatch.setattr(padded_numerals, "_CHUNK_BYTES", chunk_bytes)

    assert len(load_data(write_file(text)).categories("g").levels) == 2
