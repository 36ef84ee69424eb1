"""Finding operations by whatever a ticket gives. The console, the API and the commands share it."""
