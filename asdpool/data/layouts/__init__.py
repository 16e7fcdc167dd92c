"""What folders, file names and manifests say about each clip."""
