"""Training a scene on images with ground truth."""
