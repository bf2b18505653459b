"""Running the gates of a task, or of each task of a pack."""
