"""Runs a map as an array library's operations, on just the elements that need each.

One interpreter serves every library; with NumPy it is the `numpy` backend. It works through the
batch in blocks, so its temporaries do not grow with the batch.
"""
