"""From a command to a finished run in its folder: settings, restarts, stages and the summary."""
