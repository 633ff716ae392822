"""Times the three packages beside what they replace, after checking that the values agree."""
