"""Compiles seeded random models for random requests, and checks the results. docs/testing.md describes it."""
