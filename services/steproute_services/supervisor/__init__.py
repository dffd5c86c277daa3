"""Running a mesh on one machine: its data directory, its ports and its processes."""
