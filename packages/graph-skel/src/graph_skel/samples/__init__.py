"""Two small graphs of gpt2."""

from pathlib import Path

#: The neurons that complete "Monday, Tuesday, Wednesday," with " Thursday".
SAMPLE = Path(__file__).with_name("weekdays.json")
#: The heads and neurons that say "Mary" after "When Mary and John went to the store, John gave a
#: drink to", and "John" if it is Mary who gives.
HEADS_SAMPLE = Path(__file__).with_name("mary_and_john.json")
