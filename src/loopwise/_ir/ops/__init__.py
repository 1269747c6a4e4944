"""The ops: primitives, which compute, and the five structured ops."""
