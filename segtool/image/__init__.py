"""Images in memory: stored values, normalized intensities, color features and label images."""
