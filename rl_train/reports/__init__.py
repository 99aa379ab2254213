"""Reports: the tables, verdicts and figures that compare runs."""
