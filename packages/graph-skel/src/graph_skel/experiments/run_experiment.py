"""``python -m graph_skel.experiments.run_experiment`` is ``graph-skel run``."""

import sys

from graph_skel.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
