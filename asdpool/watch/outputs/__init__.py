"""Where a watch's events go: a command, a page, metrics and kept sound."""
