"""Experiments: variants of the method, over several seeds, from one warm start."""
