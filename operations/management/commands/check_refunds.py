from argparse import ArgumentParser
from datetime import timedelta
from itertools import chain
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.utils import timezone

from operations.refund import checking, stages


class Command(BaseCommand):
    help = "Compare refund holds, ledger entries and the provider's own records. It changes nothing."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--days", type=int, default=45, help="Ask the provider about refunds of this many days (0: none)."
        )

    def handle(self, *args: Any, days: int, **options: Any) -> None:
        if not 0 <= days <= 36_500:
            raise CommandError("--days is from 0 to 36500.")
        since = timezone.now() - timedelta(days=days)
        asked = checking.at_the_provider(stages.refund, stages.payments, since) if days else ()
        breaks = 0
        for sentence in chain(stages.ledger(), asked):
            self.stdout.write(sentence)
            breaks += 1
        if breaks:
            raise CommandError(f"The refund ledger has {breaks} break{'s' if breaks > 1 else ''}.")
        self.stdout.write(f"Holds, entries and {'the provider' if days else 'the evidence on record'} agree.")
