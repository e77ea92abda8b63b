"""What an RGB-D rig recorded: calibration, frames, times and poses."""
