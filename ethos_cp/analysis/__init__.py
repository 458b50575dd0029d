"""What users learn from builds: tables, the curve of SRAM against cycles, comparisons and sweeps."""
