"""Writes the models in models/ again."""

from devkit.bundled import GENERATORS, MODELS

if __name__ == "__main__":
    for name, generate in GENERATORS.items():
        (MODELS / name).write_bytes(generate())
