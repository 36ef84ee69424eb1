"""The analyser behind `reconcile review`. It reads source files, and imports and runs none of them."""
