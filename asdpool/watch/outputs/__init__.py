"""Where a watch's events go: a command, a page and kept sound."""
