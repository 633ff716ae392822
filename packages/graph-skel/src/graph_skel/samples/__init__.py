"""A small graph: gpt2 completing "Monday, Tuesday, Wednesday," with " Thursday"."""

from pathlib import Path

SAMPLE = Path(__file__).with_name("weekdays.json")
