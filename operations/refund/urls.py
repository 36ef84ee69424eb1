from django.urls import path

from operations.refund import views

urlpatterns = [
    path("", views.payments, name="refunds"),
    path("<int:pk>/", views.payment, name="payment"),
]
