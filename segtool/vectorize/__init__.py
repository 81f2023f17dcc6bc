"""Vectorization of label images: contours are traced, split into the arcs that neighbors share, and simplified.

Points are (x, y) from the top left corner of the image, so that pixel corners have integer coordinates.
"""
