"""The result of a segmentation: the internal types that writers read, and the public type."""
