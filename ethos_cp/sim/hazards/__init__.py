"""What a hazard is, and those of the arena plan. Each family finds those of its own streams."""
