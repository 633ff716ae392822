"""Checking an answer against its documents, word by word, with a small frozen reader."""
