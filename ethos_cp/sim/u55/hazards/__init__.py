"""What U55 and U65 ask of a stream."""
