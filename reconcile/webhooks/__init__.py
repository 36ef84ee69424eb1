"""Providers' callbacks: verified, stored and answered at once, then matched to stages by a worker."""
