"""`python -m robonav_adv.nodes NODE... --ros-args ...` runs several nodes in one process."""

import sys
from itertools import takewhile

from robonav_adv.nodes.runtime.process import run_nodes

if __name__ == "__main__":
    sys.exit(run_nodes(list(takewhile(lambda argument: argument[0] != "-", sys.argv[1:]))))
