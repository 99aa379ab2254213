"""A whole copy of a folder at an fsspec URL, which outlives the machine."""
