"""Episodes that were recorded, by a controller or any other policy."""
