from rl_train.documents import html, tables
from rl_train.documents.tables import TextTable

TABLE = TextTable(["Name", "Mean"], [["<b>|", "1.5"], ["猫", "-20.25"]])


def test_a_terminal_has_names_to_the_left_and_figures_to_the_right():
    assert TABLE.lines() == ["Name    Mean", "<b>|     1.5", "猫    -20.25"]


def test_a_name_stays_text_in_every_format():
    body = [html.table(TABLE), html.aside("<b>"), html.notes(["<b>"], "verdicts")]
    page = html.page("<b>", body, {"<b>": "<b>"})
    assert "<b>" not in page and page.count("&lt;b&gt;") == 7
    assert tables.as_csv(["a", "b"], [{"a": "=1+1"}, {"b": "-1"}]) == "a,b\n'=1+1,\n,-1\n"
