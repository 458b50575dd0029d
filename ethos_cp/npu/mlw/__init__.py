"""The standard weight format, which every family reads: weights that are in order go in, and a stream comes out."""
