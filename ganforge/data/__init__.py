"""Image sources, decoded to uint8 arrays and served as batches."""
