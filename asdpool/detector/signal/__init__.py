"""From a detector's inputs to pooled windows, with their loudness and sensor checks."""
