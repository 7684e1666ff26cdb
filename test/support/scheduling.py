"""Distribution of the tests to xdist workers.

The tests of the nodes run in real time, and leave the cores idle while they wait. Two workers run
them first. A third worker meanwhile runs the other tests, at a priority that does not delay them.
"""

import os

from xdist.scheduler import LoadGroupScheduling

BACKGROUND_WORKER_ID = "gw2"
BACKGROUND_NICENESS = 10


def is_real_time_test(node_id):
    return node_id.startswith("test/nodes/")


def lower_priority():
    """Set the niceness of this worker and of its future child processes. It is irreversible."""
    niceness = max(os.getpriority(os.PRIO_PROCESS, 0), BACKGROUND_NICENESS)
    os.setpriority(os.PRIO_PROCESS, 0, niceness)


class RealTimeFirstScheduling(LoadGroupScheduling):
    """Assigns no real-time test to a worker that has received another test."""

    _real_time_scopes = None

    def _assign_work_unit(self, node):
        if self._real_time_scopes is None:
            self._real_time_scopes = [
                scope
                for scope, tests in self.workqueue.items()
                if any(map(is_real_time_test, tests))
            ]
            for scope in reversed(self._real_time_scopes):
                self.workqueue.move_to_end(scope, last=False)
        if node.gateway.id == BACKGROUND_WORKER_ID and len(self.nodes) > 1:
            scope = next((key for key in self.workqueue if key not in self._real_time_scopes), None)
            if scope is None:
                node.shutdown()
                return
            self.workqueue.move_to_end(scope, last=False)
        super()._assign_work_unit(node)
