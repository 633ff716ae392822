"""Checking what each sentence says against its evidence, with an entailment model."""
