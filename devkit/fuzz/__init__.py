"""Compiles seeded random models for random requests, and checks the results. docs/internals/testing.md describes it."""
