"""The modes that work on the checkpoints of another process."""
