"""Region properties, which are accumulated window by window, and metrics against ground truth."""
