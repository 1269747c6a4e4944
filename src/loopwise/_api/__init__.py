"""The public functions and classes, other than `xp` and the environment."""
