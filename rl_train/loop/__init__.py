"""The one loop: act, step, store, sample, update; then log, evaluate and save."""
