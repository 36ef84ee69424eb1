from django.urls import path

from reconcile.webhooks import views

urlpatterns = [
    path("<str:provider>", views.receive, name="webhook"),
    path("<str:provider>/", views.receive, name="webhook-slash"),  # A redirect would lose the body.
    path("<str:provider>/<path:account>", views.receive, name="account-webhook"),
]
