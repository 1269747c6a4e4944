"""The layers of neural networks, on traced arrays, for any framework's operators to map to.

Python runs these uninterpreted, inside a trace. Spatial axes come last, after the channels.
"""
