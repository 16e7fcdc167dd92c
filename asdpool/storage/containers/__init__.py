"""The layouts of a cache, Zarr and HDF5, and the folders and buckets that hold their files."""
