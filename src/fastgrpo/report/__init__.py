"""One HTML page on runs and evaluations, which needs no network."""
