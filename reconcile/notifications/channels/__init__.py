"""The ways in which a message leaves the console. `conf/people.py` lists those that ship."""

from reconcile.notifications.channels.base import Channel, Content

__all__ = ["Channel", "Content"]
