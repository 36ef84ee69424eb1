"""What a row is about, in our words, whatever the provider calls it."""

PAYMENT = "payment"  # money taken or sent, or any other first effect, such as a message
REFUND = "refund"
DISPUTE = "dispute"  # a chargeback, or its outcome
REVERSAL = "reversal"  # an earlier row was undone: a refund failed, or a payout came back
FEE = "fee"
TRANSFER = "transfer"  # between the merchant's own balances: a withdrawal, hold, release or conversion

CATEGORIES = (PAYMENT, REFUND, DISPUTE, REVERSAL, FEE, TRANSFER)
IN, OUT = "in", "out"
