"""What the operations do when they are given a pack."""
