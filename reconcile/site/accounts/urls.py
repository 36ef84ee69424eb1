from django.urls import path

from reconcile.site.accounts import sessions, users
from reconcile.site.conf import settings

app_name = "site"

urlpatterns = [
    path("", sessions.home, name="home"),
    path("sign-in/", sessions.sign_in, name="sign-in"),
    path("password/", sessions.password, name="password"),
    path("users/", users.users, name="users"),
    path("users/new/", users.user, name="new-user"),
    path("users/<int:pk>/", users.user, name="user"),
    path("users/<int:pk>/unlock/", users.unlock, name="unlock"),
]

if settings.OIDC_ISSUER:
    from reconcile.site.accounts import oidc

    urlpatterns += [
        path("oidc/", oidc.begin, name="oidc"),
        path("oidc/callback/", oidc.callback, name="oidc-callback"),
    ]
