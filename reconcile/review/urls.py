from django.urls import path

from reconcile.review import views

urlpatterns = [path("", views.index, name="review")]
