"""Inference for the trained models."""
