from django.contrib.auth.hashers import PBKDF2PasswordHasher


class QuickHasher(PBKDF2PasswordHasher):
    """The demo's passwords are random and last for one run, so slow hashing would only delay its start."""

    iterations = 10_000
