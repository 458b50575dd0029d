"""Makes TOSA files for tests."""
