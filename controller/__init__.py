"""What runs on the robot: its description, tasks, guard, policy, loop and log."""
