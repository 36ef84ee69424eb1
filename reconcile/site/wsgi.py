"""For a WSGI server other than `reconcile serve`."""

import os

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "reconcile.site.settings")
application = get_wsgi_application()
