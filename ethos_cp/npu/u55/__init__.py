"""Ethos-U55 and U65: their limits, blocks and costs, and how they encode weights and commands."""
