"""Clustering of colors as weighted points, regardless of pixel position: histograms, searches and mean shift."""
