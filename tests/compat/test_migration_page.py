from scripts import dgl_names


def test_the_table_of_names_is_current():
    assert dgl_names.PAGE.read_text("utf-8") == dgl_names.page(), "run python scripts/dgl_names.py"
