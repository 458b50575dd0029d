"""The CP-SAT models: one selects options, one places their boxes. Only this package imports OR-Tools."""
