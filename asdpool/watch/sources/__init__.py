"""Where a watch's sound comes from: a pipe or a folder."""
