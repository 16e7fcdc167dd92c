"""The commands `run`, `score` and `pool`: one setting, with its metrics and files."""
