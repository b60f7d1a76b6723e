"""The Zarr store: its tree of snapshots, and the disks and servers that hold it."""
