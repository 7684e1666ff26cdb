# Node parameters that are not launch arguments. Copy this file and pass it as params_file:=...
/**:
  ros__parameters:
    max_lag: 0.1
    recent_frames: 90
    log_period: 2.0
