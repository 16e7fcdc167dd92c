"""Self-contained HTML pages, their plots, and tables in several formats."""
