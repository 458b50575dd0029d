"""A simulator for compiled files, whichever compiler made them."""
