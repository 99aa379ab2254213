"""Judges bandits on logs of past decisions, and fits them to such logs."""
