"""The ideas and the decisions. Plain Python: nothing here touches a database."""
