"""Reruns of the two papers' experiments."""
