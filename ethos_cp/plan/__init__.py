"""Chooses among ways to execute, and places their memory. It sees resources, never an NPU."""
