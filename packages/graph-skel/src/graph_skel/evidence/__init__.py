"""Fetching what is known of a feature: where it fires and what it promotes."""
