"""The warm start and FAST-GRPO. `step.py` is the method; `run.py` is the loop around either."""
