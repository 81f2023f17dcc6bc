"""Graph partitioning in three independent stages: an affinity graph, its eigenvectors, and a partition."""
