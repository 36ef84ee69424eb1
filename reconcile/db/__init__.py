"""Everything that differs between PostgreSQL and SQLite, and every use of Django's private parts."""
