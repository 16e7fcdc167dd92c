"""Tables, pages and descriptions of a detector and its verdicts."""
