"""The paper's whole study, from the archives to its tables beside the published values."""
