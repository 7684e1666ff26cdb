"""Reading of ROS 2 bags (MCAP, SQLite) and ROS 1 bags."""
