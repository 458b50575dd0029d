"""Ethos-U55 and U65: poses the planning problem for a program, and emits the chosen plan."""
