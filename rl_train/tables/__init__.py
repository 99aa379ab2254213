"""Reads users' tables and encodes their rows, without TensorFlow."""
