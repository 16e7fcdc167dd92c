"""From normal recordings to calibrated alarms."""
