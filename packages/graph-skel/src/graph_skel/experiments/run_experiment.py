"""``python -m graph_skel.experiments.run_experiment`` is ``graph-skel run``."""

import sys

from graph_skel.cli import app

if __name__ == "__main__":
    app(["run", *sys.argv[1:]], prog_name="graph-skel")
