"""From settings to a finished run: the outer loop, the compiled driver and evaluation."""
