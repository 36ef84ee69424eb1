"""The HTTP client that stages use, and one thin adapter a file."""
