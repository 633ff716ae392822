"""Git clean filter that takes every address out of ``uv.lock`` and keeps every pin.

``uv sync`` fills the addresses back in from the user's own index, so the lock works behind any
mirror.
"""

import re
import sys

REGISTRY = re.compile(r'registry = "[^"]*"')
DOWNLOADS = re.compile(r"^sdist = .*\n|^wheels = \[\n(?: .*\n)*\]\n", re.MULTILINE)
METADATA = re.compile(r"\n^\[package\.metadata[^\n]*\]\n(?:.+\n)*", re.MULTILINE)


def clean(lock: str) -> str:
    return METADATA.sub("", DOWNLOADS.sub("", REGISTRY.sub('registry = "default"', lock)))


if __name__ == "__main__":
    sys.stdout.buffer.write(clean(sys.stdin.buffer.read().decode()).encode())
