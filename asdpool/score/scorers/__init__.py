"""The scorers, transforms and domain methods: each is fitted on one band of the references."""
