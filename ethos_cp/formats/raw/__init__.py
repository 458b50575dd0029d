"""Vela's raw output: the command stream and constants as NumPy arrays, for runtimes other than TFLite's."""
