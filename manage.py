#!/usr/bin/env python
"""Django's commands, on the standalone site."""

import sys

from reconcile.site.cli import manage

if __name__ == "__main__":
    manage(sys.argv)
