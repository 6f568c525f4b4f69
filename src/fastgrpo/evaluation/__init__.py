"""Scoring a model on questions."""
