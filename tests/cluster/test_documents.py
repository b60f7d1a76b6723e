"""A document as text and as a page."""

from hypothesis import given, settings
from hypothesis import strategies as st

from cluster.reports.document import COLUMNS, Chart, Document, Section, Table
from cluster.reports.page import html_of


@given(st.integers(1, 95), st.lists(st.integers(1, 36), min_size=1, max_size=12), st.integers(1, 2))
@settings(derandomize=True, deadline=None)
def test_any_table_fits_a_terminal_and_loses_no_cell(label, widths, labels):
    names = [["a" * label, "x"][:labels], ["b", "y"][:labels]]
    rows = [[*own, *(chr(65 + i) * width for i, width in enumerate(widths))] for own in names]
    text = str(Table(["name", "part"][:labels] + ["h"] * len(widths), rows, labels=labels))
    assert max(map(len, text.splitlines())) <= COLUMNS == 100
    assert [text.split().count(cell) for cell in rows[0][labels:]] == [2] * len(widths)
    assert all({"a" * label, "b"} <= set(block.split()) for block in text.split("\n\n"))


def test_a_terminal_draws_no_chart_and_a_page_keeps_text_as_text():
    table, chart = Table(["<h>", "n"], [["<cell>", "1"]], "<caption>"), Chart(lambda: 1 / 0, "never drawn")
    hidden = Section("More", ["<more>"], page_only=True)
    text = str(Document("Title", "Summary", [Section("Runs", [chart, table]), hidden], ["Note"]))
    assert text == "Summary\n\n<caption>\n<h>     n\n<cell>  1\n\nNote"
    html = html_of(Document("<title>!", "<summary>", [Section("<runs>", [table]), hidden], ["<note>"]))
    for word in ("title", "summary", "runs", "caption", "h", "cell", "more", "note"):
        assert f"&lt;{word}&gt;" in html
