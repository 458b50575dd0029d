"""The simulator of Ethos-U55 and U65."""
