"""Model files: into the IR and back."""
