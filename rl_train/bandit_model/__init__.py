"""The NumPy bandit model that `logged` fits and `serving` plays."""
