"""Compile quantised TFLite models for Arm Ethos-U NPUs."""
