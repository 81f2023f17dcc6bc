"""Scenes: for each type of image, its calibration, its merge cost and the level at which to cut the hierarchy."""
