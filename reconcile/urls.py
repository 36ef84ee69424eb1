"""Include this under any prefix. Every route is in the one namespace, `reconcile`."""

from django.urls import include, path

app_name = "reconcile"

urlpatterns = [
    path("", include("reconcile.console.urls")),
    path("", include("reconcile.monitoring.urls")),
    path("api/", include("reconcile.api.urls")),
    path("webhooks/", include("reconcile.webhooks.urls")),
]
