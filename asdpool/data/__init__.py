"""What data sets look like: folder layouts, DCASE editions, manifests and other tables."""
