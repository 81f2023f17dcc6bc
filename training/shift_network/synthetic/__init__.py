"""Synthetic images with instance labels."""
