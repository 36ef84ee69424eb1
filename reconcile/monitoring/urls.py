from django.urls import path

from reconcile.monitoring import views

urlpatterns = [
    path("health/live", views.live, name="health-live"),
    path("health/ready", views.ready, name="health-ready"),
    path("health/workers", views.workers, name="health-workers"),
    path("metrics", views.metrics, name="metrics"),
]
