"""The CP-SAT models: one selects modes, one places their boxes. Only this package imports OR-Tools."""
