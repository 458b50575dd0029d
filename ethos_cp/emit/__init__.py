"""From a schedule to an image. The back end encodes weights and commands, and this package lays them out."""
