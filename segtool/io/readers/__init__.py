"""One reader for each image format. `dispatch` selects it by the content of the file."""
