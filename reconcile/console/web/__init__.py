"""What every page shares: its frame, its assets and its viewer."""
