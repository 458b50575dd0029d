"""The simulator of Ethos-U85."""
