"""TOSA 1.0 flatbuffers."""
