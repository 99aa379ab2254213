"""Plays any policy, a loaded one or a function, in an environment or along a log."""
