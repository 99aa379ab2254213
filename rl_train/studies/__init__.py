"""Studies: many runs, the workers that train them, and the report that compares them."""
