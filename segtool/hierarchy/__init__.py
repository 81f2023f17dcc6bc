"""The hierarchical segmentation pipeline that meanshift, ncut and training share. See build.py for its steps:

calibrated image -> superpixels (mean shift) -> region adjacency graph -> agglomeration -> boundary refinement -> tree
"""
