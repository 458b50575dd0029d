"""Facts about the hardware, as data."""
