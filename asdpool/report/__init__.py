"""The toolkit for self-contained HTML pages, plots and tables."""
