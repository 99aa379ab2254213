"""From a checkpoint to a policy that something else runs."""
