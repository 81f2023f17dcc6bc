"""`segtool report`: one self-contained HTML page for reviewing a batch of stored results."""
