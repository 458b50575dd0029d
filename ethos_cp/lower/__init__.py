"""Lowering: from the operators of a graph to the kernels of a program."""
