"""Ethos-U85: its limits, blocks and costs, and how it encodes weights and commands."""
