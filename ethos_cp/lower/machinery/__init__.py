"""What rules and passes are written with."""
