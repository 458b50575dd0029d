"""ethos-cp against Vela on a folder of models. docs/benchmark.md gives the method."""
