"""Short `simulate` runs whose episodes start near a wall, so that the search is quick."""

import robonav_adv as ra

SONAR_SCENARIOS = "x,y,heading\n1.5,0.42,-1.3\n2,0.5,-2.2\n2.4,0.6,-1.57\n1.4,1.4,0\n"
"""In the default room. The last episode is out of reach of every wall."""
LIDAR_SCENARIOS = "x,y,heading,goal_x,goal_y\n1,0.4,-0.6,3,0.4\n1.5,0.5,-2,0.5,0.5\n1,1,0,1.6,1\n"


def run_sonar_simulation(directory, **options):
    """Write the run to `directory / "run"`."""
    (path := directory / "scenarios.csv").write_text(SONAR_SCENARIOS)
    defaults = {"attack": "crash:effort=0.1", "epsilon": 0.8, "duration": 3, "scenarios": path}
    return ra.simulate(out=directory / "run", **defaults | options)


def run_lidar_simulation(directory, policy_directory, **options):
    """Write the run of a policy from `shared / "policies"` to `directory / "run"`."""
    (path := directory / "scenarios.csv").write_text(LIDAR_SCENARIOS)
    files = {"model": policy_directory / "policy.yaml", "robot": policy_directory / "robot.yaml"}
    defaults = {"attack": "crash:effort=0.1", "epsilon": 1, "duration": 2, "scenarios": path}
    return ra.simulate(out=directory / "run", **files | defaults | options)
