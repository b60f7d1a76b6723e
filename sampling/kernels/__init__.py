"""Running a network on points: the pilot, its quantised copies, their levels, and the hardware."""
