"""The ROS nodes. Importing this package does not import ROS."""

NODES = {
    "sonar": "sonar.SonarNode",
    "attack": "attack.AttackNode",
    "filter": "filter.FilterNode",
    "decision": "decision.DecisionNode",
    "control": "decision.ControlNode",
    "controller": "controller.ControllerNode",
    "monitor": "monitor.MonitorNode",
    "replay": "replay.ReplayNode",
    "simulator": "simulator.SimulatorNode",
    "drive": "drive.DriveNode",
    "shield": "shield.ShieldNode",
    "view": "view.ViewNode",
}
"""Executable name → module and class."""
