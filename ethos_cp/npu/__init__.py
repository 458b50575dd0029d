"""One package for each generation of NPU."""
