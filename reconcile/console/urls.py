from django.urls import path

from reconcile.console import assets
from reconcile.console.views import account, overview

urlpatterns = [
    path("", overview.overview, name="overview"),
    path("assets/<str:name>", assets.asset, name="asset"),
    path("sign-in/", account.sign_in, name="sign-in"),
    path("sign-out/", account.sign_out, name="sign-out"),
    path("preferences/", account.preferences, name="preferences"),
]
