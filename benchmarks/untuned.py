"""LinUCB with no tuning on five real tables, beside α = 1, a grid of α and Vowpal Wabbit."""

TABLES = ("digits", "mushroom", "shuttle", "letter", "satellite")
"""Letter and Satellite are held out: no constant of 'auto' was chosen on them."""
