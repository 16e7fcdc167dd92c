"""The labels of the DCASE evaluation parts."""
