from django.urls import include, path

from reconcile.site import errors

urlpatterns = [
    path("accounts/", include("reconcile.site.accounts.urls")),
    path("shop/", include("operations.urls")),
    path("", include("reconcile.urls")),
]

handler400 = errors.bad_request
handler403 = errors.forbidden
handler404 = errors.not_found
handler500 = errors.server_error
