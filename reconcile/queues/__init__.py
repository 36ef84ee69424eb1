"""The queue libraries: one module for each, named as in the settings. Nothing else imports them."""
