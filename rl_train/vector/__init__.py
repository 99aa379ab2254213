"""Vector environments: copies of an environment, stepped together and reset as they end."""
