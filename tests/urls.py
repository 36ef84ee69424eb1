from django.urls import include, path

urlpatterns = [
    path("ops/", include("reconcile.urls")),
    path("shop/", include("operations.urls")),
]
