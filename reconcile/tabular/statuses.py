"""What a provider's word for a status says about the effect."""

from reconcile.tabular.cells import word

DONE, ACCEPTED, FAILED = "done", "accepted", "failed"
UNCLEAR = "unclear"  # a status that nobody has explained
OTHER = "other"  # a fee, payout, hold or the like: the provider's own bookkeeping

_WORDS = {
    DONE: """
        done ok success successful succeeded complete completed paid settled captured cleared processed
        refunded partially_refunded delivered read opened posted booked
        abgeschlossen erfolgreich gebucht terminé effectué completado completada completato completata
        voltooid concluído
        成功 交易成功 支付成功 付款成功 退款成功 转账成功 充值成功 已完成 已支付 已退款 已到账
    """,
    ACCEPTED: """
        accepted pending processing in_progress in_transit requires_action queued scheduled sending sent
        submitted held on_hold unclaimed uncleared
        ausstehend offen en_attente en_cours pendiente in_sospeso in_behandeling pendente
        处理中 退款中 退款处理中 支付中
    """,
    FAILED: """
        fail failed failure rejected refused declined denied canceled cancelled voided expired reversed
        returned bounced undelivered undeliverable
        fehlgeschlagen abgelehnt storniert refusé annulé échoué rechazado denegado cancelado rifiutato
        annullato geweigerd geannuleerd recusado
        失败 交易失败 支付失败 付款失败 退款失败 转账失败 已取消
    """,
}
MEANINGS = {word(name): meaning for meaning, names in _WORDS.items() for name in names.split()}
