"""Commands for developers: `python -m tools.NAME`. docs/testing.md lists them."""
