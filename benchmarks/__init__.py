"""Speed, memory and safety, measured beside other tools in one run."""
