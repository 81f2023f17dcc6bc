"""Inference for the shift network: pixels follow a learned shift field, and the pixels of one mode are one object.

The learned vector field is Cellpose's idea (Stringer, Wang, Michaelos and Pachitariu, 2021).
"""
