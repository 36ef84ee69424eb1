from django.urls import path

from operations.export import views

urlpatterns = [
    path("", views.exports, name="exports"),
    path("download/<str:link>/", views.download, name="download"),
]
