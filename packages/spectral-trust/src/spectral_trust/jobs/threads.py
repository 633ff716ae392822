"""Leaving the cores to the thread that runs the model.

OpenMP gives each thread that computes with torch a team of its own, and keeps it. While the teams
have more threads than there are cores, GNU's puts them to sleep between operations, even if only
one team is at work. That slows a model by about a tenth.
"""

import ctypes
import sys

_SOFT = 1  # omp_pause_soft, which keeps the thread's settings


def dismiss_team() -> None:
    """End this thread's OpenMP team, if it has one. Its next operation starts another."""
    if sys.platform == "linux" and (torch := sys.modules.get("torch._C")):
        library = ctypes.CDLL(torch.__file__)
        # LLVM's and Intel's OpenMP, which have this name, would pause every thread's team.
        if hasattr(library, "omp_pause_resource_all") and not hasattr(library, "__kmpc_fork_call"):
            library.omp_pause_resource_all(_SOFT)
