"""What a row is about and which way its money went, in our words, whatever the provider calls them."""

from reconcile.tabular.cells import wildcards, word

PAYMENT = "payment"  # money taken or sent, or any other first effect, such as a message
REFUND = "refund"
DISPUTE = "dispute"  # a chargeback, or its outcome
REVERSAL = "reversal"  # an earlier row was undone: a refund failed, or a payout came back
FEE = "fee"
TRANSFER = "transfer"  # between the merchant's own balances: a withdrawal, hold, release or conversion

CATEGORIES = (PAYMENT, REFUND, DISPUTE, REVERSAL, FEE, TRANSFER)
IN, OUT = "in", "out"

# "Transfer" is absent, because in an unknown file it is as likely to be a payment to someone else.
USUAL_KINDS = {
    FEE: "fee|fees|Gebühr|frais|comisión|手续费|服务费",
    DISPUTE: "*dispute*|*chargeback*|*Rückbuchung*|*contracargo*|*拒付*",
    REVERSAL: "*reversal*|*reversed*|*storno*|*撤销*|*冲正*",
    REFUND: "*refund*|return|returns|*credit note*|*Rückzahlung*|*erstattung*|*remboursement*|*reembolso*"
    "|*devolución*|*rimborso*|*terugbetaling*|*退款*|*返金*",
    PAYMENT: "*payment*|charge|sale|capture|purchase|Zahlung|paiement|pago|交易|支付|消费",
}
_DIRECTIONS = {
    IN: "in inbound incoming income inflow received c cr crdt credit h haben eingang bij abono"
    " 收入 收 贷 贷cr 贷方 入账 入金",
    OUT: "out outbound outgoing expense outflow sent d db dr dbit debit s soll ausgang af cargo"
    " 支出 支 借 借dr 借方 出账 出金",
    "": "/ memo 不计收支 中性交易 其他",
}
DIRECTIONS = {word(name): direction for direction, names in _DIRECTIONS.items() for name in names.split()}


def of_word(text: str, kinds: dict[str, str] = USUAL_KINDS) -> str:
    """The first category that lists the word. Empty if none does."""
    return next((name for name, listed in kinds.items() if wildcards(listed).fullmatch(word(text))), "")
