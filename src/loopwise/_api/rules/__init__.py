"""Saying what a derivative is: `custom_jvp`, `implicit` and `stop_gradient`."""
