"""Passes over the graph, or over the kernels and moves that the rules made. lower/driver.py gives their order."""
