"""Encoders for images, tables and vector features."""
