import csv
import io

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.common.tables import csv_text, read_table
from edgesmith.site_scan.clouds.number_files import open_numbers


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode())
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        "size,time\n8,1234.5\n16,2.25\n",
        "\ufeffSize , TIME \r\n8, 1234.5\r\n\r\n16,2.25\r\n,\r\n",
        "size,time\r8,1234.5\r16,2.25",
        "Timings, March\n\nsize;time\n8;1.234,5\n16;2,25\n",
        "Exported:,2026-03-01\nsize,time,\n(px),(ms)\n8,1234.5,\n16,2.25,\nTotal,1236.75\n",
        "sep=;\nsize;time\n8;1\u00a0234,5\n16;2,25\n",
        'time\tsize\n"1,234.5"\t8\n2.25\t１６\n',
        "size  time\n8  1234.5\n16  2.25\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, text):
    table = read_table(saved(text))
    assert table.numbers(table.require("size")).tolist() == [8, 16]
    assert table.numbers(table.require("time")).tolist() == [1234.5, 2.25]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("size,time\n", "no rows"),
        ("size,ms\n1,2\n", "no column called 'time'"),
        ('size,time\n1,"1,234"\n', "line 2.*decimals or thousands"),
        ("size,time\n1,2\n2,3 ms\n", "line 3: '3 ms'"),
        ("size,time\n1,2,5\n", "line 2: 3 cells"),
    ],
)
def test_a_doubtful_table_is_refused(saved, text, cause):
    with pytest.raises(EdgesmithError, match=cause):
        table = read_table(saved(text))
        table.numbers(table.require("time"))


def test_a_short_row_between_spaces_has_a_blank_last_cell(saved):
    table = read_table(saved("a b time\n1 3 4.5\n2 3 5\n1 2\n"))
    np.testing.assert_equal(table.numbers(table.require("time")), [4.5, 5, np.nan])


def test_text_among_numbers_can_be_taken_as_blank(saved):
    table = read_table(saved("size,time\n1,failed\n2,\n3,4\n"))
    np.testing.assert_equal(table.numbers(1, strict=False), [np.nan, np.nan, 4])


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2 3\n4 5 -6.25\n",
        "2\n1.5\t2\t3\n\n  \n1\n4\t5\t-6.25",
        "//X,Y,Z\n1.5,2,3\n4,5,-6.25\n",
        "Site 4\nx;y;z\n1,5;2;3;\n;;\n4;5;-6,25;\n",
        "1,5 2,0 3,0\n4,0 5,0 -6,25\n",
        "1.5, 2, 3\n# moved\n4, 5, -6.25\n",
        "name,x,y,z\nS1,1.5,2,3\nS2,4,5,-6.25\n",
        "name,x,y,z\nS1,1.5,2,3\nS2,4,5,-6.25\nTotal,5.5,7,-3.25\n",
    ],
)
def test_numbers_read_the_same_however_they_were_saved(saved, text):
    numbers = open_numbers(saved(text), min_columns=3, named_rows=True)
    for rows in (1, 100):
        assert np.concatenate(list(numbers.chunks(rows))).tolist() == [[1.5, 2, 3], [4, 5, -6.25]]


@pytest.mark.parametrize("text", ["1 2 3\n4 5\n6 7 8\n", "x y z\n1 2 x3\n4 5 6\n"])
def test_a_damaged_row_of_numbers_is_named(saved, text):
    with pytest.raises(EdgesmithError, match="line 2"):
        open_numbers(saved(text), min_columns=3).read()


def test_written_text_cannot_run_as_a_formula():
    rows = list(csv.reader(io.StringIO(csv_text(["=a", "b"], [["@x", -1.5], ['say "hi", twice', None]]))))
    assert rows == [["'=a", "b"], ["'@x", "-1.5"], ['say "hi", twice', ""]]


def test_a_comma_and_a_space_separate_numbers_with_three_decimals(tmp_path):
    path = tmp_path / "stations.txt"
    path.write_bytes(b"12.500, 8.250, 1.600\n3.125, 14.000, 1.550\n")
    assert open_numbers(path, 3).read().tolist() == [[12.5, 8.25, 1.6], [3.125, 14.0, 1.55]]
