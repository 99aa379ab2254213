import pytest

from rl_train.tables.reader import Table


@pytest.fixture
def table_of(tmp_path):
    """Opens a table with exactly this content."""

    def open_table(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Table(path)

    return open_table
