"""The circuit of a task: found on some pairs of prompts, and tested on others."""
