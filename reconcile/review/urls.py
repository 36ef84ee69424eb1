from django.urls import path

from reconcile.console.views import review

urlpatterns = [path("", review.index, name="review")]
