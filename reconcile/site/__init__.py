"""Settings, URLs and a command for running Reconcile with no Django project of your own."""
