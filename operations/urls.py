from django.urls import include, path

app_name = "operations"

urlpatterns = [
    path("exports/", include("operations.export.urls")),
    path("campaigns/", include("operations.campaign.urls")),
    path("refunds/", include("operations.refund.urls")),
]
