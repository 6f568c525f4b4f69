"""A custom reward. Use it with `--reward examples/rewards.py:no_repeats:0.2`."""


def no_repeats(group):
    """From 0 down to -1: the share of a response's four-token runs that it has already used."""
    rewards = []
    for response in group.responses:
        runs = [tuple(response.tokens[start : start + 4]) for start in range(response.length - 3)]
        rewards.append(len(set(runs)) / len(runs) - 1 if runs else 0.0)
    return rewards
