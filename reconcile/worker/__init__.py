"""Running steps: the processes, their threads, and the sweep."""
