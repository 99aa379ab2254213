"""SQL for what the text of one cell means, as `cells` says it in Python."""

from rl_train.tables.cells import GAP_WORDS

# What `str.strip` removes, less the exotic: the encoder strips the same values in Python.
SPACES = " \t\r\n\u00a0\u2009\u202f\u3000"
DURATION_TEXT = "printf('%f seconds', epoch({0}))"


def stripped(text: str) -> str:
    # `trim` with a set of characters is slow, and few cells need it.
    return (
        f"coalesce(CASE WHEN unicode({text}) BETWEEN 33 AND 126 "
        f"AND unicode(right({text}, 1)) BETWEEN 33 AND 126 THEN {text} "
        f"ELSE trim({text}, '{SPACES}') END, '')"
    )


def is_gap(text: str) -> str:
    return f"lower({text}) IN {GAP_WORDS!r}"


def plain_number(text: str) -> str:
    # DuckDB, like Python, would read the code `1_2` as twelve.
    return f"(CASE WHEN NOT contains({text}, '_') THEN try_cast({text} AS DOUBLE) END)"
