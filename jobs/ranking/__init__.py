"""What the commands that make or apply a calibration share."""
