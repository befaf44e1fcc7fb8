"""Dates that are written as numbers are read where they have one meaning, and refused elsewhere."""

import numpy as np
import pandas as pd
import pytest

from factors.errors import InputError
from factors.events.moments import place_among
from factors.tables.options import TableOptions
from factors.tables.reading import read_table
from factors.tables.times import Times, read_times


def read(cells, time_format=None):
    options = TableOptions(data=pd.DataFrame({"time": cells}), time_format=time_format)
    with read_table(options, None, "events") as table:
        return read_times(table, 0, np.ones(len(cells), bool)).labels()


@pytest.mark.parametrize(
    "cell, time_format, expected",
    [
        (20240301, None, "2024-03-01T00:00:00"),
        ("20240301.0", None, "2024-03-01T00:00:00"),
        (202403011230, None, "2024-03-01T12:30:00"),
        (20240301123059.0, None, "2024-03-01T12:30:59"),
        (20240301123059250, None, "2024-03-01T12:30:59.250000"),
        ("20240301T123059Z", None, "2024-03-01T12:30:59"),
        (2024030112, "%Y%m%d%H", "2024-03-01T12:00:00"),
        (1112024, "%d%m%Y", "2024-11-01T00:00:00"),
        (45352.5, "excel", "2024-03-01T12:00:00"),
        ("45352,3333333333", "excel", "2024-03-01T08:00:00"),
        (2024030112, "number", "2024030112"),
        (20240301, "number", "20240301"),
        (20241301, None, "20241301"),
        (1709251200, None, "1709251200"),
        (45352, None, "45352"),
    ],
)
def test_a_number_is_read_as_what_it_means(cell, time_format, expected):
    assert read([cell], time_format) == [expected]


@pytest.mark.parametrize(
    "cells, time_format, message",
    [
        ([2024030112, 2024030200], None, 'events.time_format to "%Y%m%d%H" for dates, or to "number"'),
        (["01032024", "02032024"], None, '"%d%m%Y" or "%m%d%Y"'),
        ([*range(20240301, 20240330), 0], None, 'row 30: "0"'),
        ([20240301, 2024111], "%Y%m%d", 'row 2: "2024111"'),
        ([45352, 1709251200], "excel", "row 2"),
    ],
)
def test_digits_with_several_meanings_or_none_are_refused(cells, time_format, message):
    with pytest.raises(InputError, match=message):
        read(cells, time_format)


def test_a_counter_that_passes_through_dates_stays_a_counter():
    counter = np.arange(20240101, 20240901)
    assert read(counter) == list(map(str, counter))
    assert place_among(Times(counter, are_dates=False), 20240301, None, "split.at") == (200, None)
