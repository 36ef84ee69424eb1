"""Django finds the app's tables here. Each operation keeps its own."""

from operations.campaign.models import *  # noqa: F403
from operations.export.models import *  # noqa: F403
from operations.merchants import Merchant  # noqa: F401
from operations.refund.models import *  # noqa: F403
