"""The people layer: access, cases, incidents, alerts and proposals.

Every human action takes the user first, checks permission and tenant, and writes to the audit trail. Its
`why_not_...` twin returns the sentence that it would refuse with, or "".
"""
