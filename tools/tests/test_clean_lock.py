import subprocess
import sys
import tomllib
from pathlib import Path

LOCK = """\
version = 1

[[package]]
name = "ours"
source = { editable = "." }

[package.metadata]
requires-dist = [{ name = "six", index = "https://mirror.example/simple" }]

[[package]]
name = "six"
version = "1.16.0"
source = { registry = "https://mirror.example/simple" }
sdist = { url = "https://mirror.example/six.tar.gz" }
wheels = [
    { url = "https://mirror.example/six.whl" },
]
"""


def test_the_filter_keeps_pins_and_drops_addresses():
    command = [sys.executable, Path(__file__).parents[1] / "clean_lock.py"]
    cleaned = subprocess.check_output(command, input=LOCK, text=True)
    assert tomllib.loads(cleaned)["package"] == [
        {"name": "ours", "source": {"editable": "."}},
        {"name": "six", "version": "1.16.0", "source": {"registry": "default"}},
    ]
