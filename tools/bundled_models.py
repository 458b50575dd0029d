"""Writes the models in models/ again."""

from devkit.bundled import GENERATORS, MODELS, TOSA_GENERATORS

if __name__ == "__main__":
    for name, generate in (GENERATORS | TOSA_GENERATORS).items():
        (MODELS / name).write_bytes(generate())
