"""Tiled segmentation of large images. Each tile runs the hierarchy pipeline; see run.py for the steps."""
