"""Joins the stages for one setting: a cache's frames to vectors, scores, metrics and files."""
