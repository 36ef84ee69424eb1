"""Every list of records is a django-tables2 table, which `reconcile/parts/table.html` draws."""
