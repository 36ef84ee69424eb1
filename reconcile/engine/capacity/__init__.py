"""Whether a provider may be called now, and whether a lane may take more work."""
