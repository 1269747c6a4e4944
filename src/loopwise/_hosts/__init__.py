"""Whose arrays these are."""
