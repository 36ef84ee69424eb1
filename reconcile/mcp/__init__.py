"""`reconcile mcp`: tools for a coding agent."""
