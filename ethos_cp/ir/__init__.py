"""The frozen values that stages hand on: `Graph`, `Program` and `Image`."""
