"""File formats and file system access: image readers, encoders, the summary and the manifest."""
