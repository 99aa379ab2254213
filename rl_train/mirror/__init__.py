"""A whole copy of a run's or a study's folder at an fsspec URL, which outlives the machine.

Commands use `copies`. It hands operations to `service`, a process of its own, which alone talks
to the store.
"""
