"""The logic of `compare`, `evaluate` and `collect`, and the matching of ground truth files to images."""
