"""Why a run has not learned, and what to try."""
