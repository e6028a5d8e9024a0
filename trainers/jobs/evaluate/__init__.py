"""Scoring policies fairly, and ranking them."""
