"""Synthetic images, which cover the cases that the public data sets lack.

Images have shape (H, W, C) and intensities in [0, 255], and label images have shape (H, W). Numeric literals are the
parameters of the sampling distributions. The order of the random draws determines the image that a seed yields.
"""
