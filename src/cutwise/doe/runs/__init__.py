"""Running the user's solver for each row of a plan."""
