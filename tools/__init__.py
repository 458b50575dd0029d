"""Commands for developers: `python -m tools.NAME`. docs/internals/testing.md lists them."""
