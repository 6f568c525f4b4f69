"""The engine: a model, with one vision pass and one copy of the prompt for each group of responses.

It knows nothing of FAST-GRPO.
"""
