"""CAMT, MT940 and OFX."""

import gzip
import io
import zipfile

import pytest

from reconcile.tabular import Unreadable

MT940 = """\
:20:S1
:25:10020030/1234567
:28C:1/1
:60F:C260313EUR100,00
:61:2603140314DR8,00NTRFord-1//B1
:86:Rent
:62F:C260314EUR92,00
"""
OFX = """\
OFXHEADER:100
DATA:OFXSGML

<OFX><BANKMSGSRSV1><STMTTRNRS><STMTRS><CURDEF>EUR
<BANKTRANLIST>
<STMTTRN><TRNTYPE>DEBIT<DTPOSTED>20260314091500.000[-5:EST]<TRNAMT>-8,00<FITID>B1<REFNUM>ord-1
<NAME>Smith &amp; Sons<MEMO>Rent
</STMTTRN>
</BANKTRANLIST></STMTRS></STMTTRNRS></BANKMSGSRSV1></OFX>
"""


def money(amount, side="DBIT"):
    return f'<Amt Ccy="EUR">{amount}</Amt><CdtDbtInd>{side}</CdtDbtInd>'


def payment(reference, more=""):
    return f"<TxDtls><Refs><EndToEndId>{reference}</EndToEndId></Refs>{more}</TxDtls>"


def entry(amount, *payments, side="DBIT", status="BOOK", more=""):
    return (
        f"<Ntry>{money(amount, side)}{more}<Sts>{status}</Sts><BookgDt><Dt>2026-03-14</Dt></BookgDt>"
        f"<AcctSvcrRef>B1</AcctSvcrRef><NtryDtls>{''.join(payments)}</NtryDtls></Ntry>"
    )


def camt(*entries):
    balances = "".join(
        f"<Bal><Tp><CdOrPrtry><Cd>{code}</Cd></CdOrPrtry></Tp>{money(amount, 'CRDT')}</Bal>"
        for code, amount in (("OPBD", "100.00"), ("CLBD", "92.00"))
    )
    return (
        '<?xml version="1.0"?>\n<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.053.001.02">'
        f"<BkToCstmrStmt><Stmt><Acct/>{balances}{''.join(entries)}</Stmt></BkToCstmrStmt></Document>"
    )


CAMT = camt(entry("8.00", payment("ord-1", "<RmtInf><Ustrd>Rent</Ustrd></RmtInf>")))
FORMATS = {"MT940": MT940, "CAMT": CAMT, "OFX": OFX}
SAVED = {
    "as it is": str.encode,
    "Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "Unicode text": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_payment(rows, name, how):
    (row,) = found = rows(SAVED[how](FORMATS[name]))
    assert found.of("reference provider_ref amount currency direction meaning") == [
        ("ord-1", "B1", -800, "EUR", "out", "done")
    ]
    assert (row.at[:10], row.text[-4:], "missing" in found.notes) == ("2026-03-14", "Rent", False)


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_that_is_cut_short_is_refused(rows, name):
    with pytest.raises(Unreadable, match="cut short"):
        rows(FORMATS[name][:-21])


@pytest.mark.parametrize("text", [MT940, CAMT], ids=["MT940", "CAMT"])
def test_balances_show_that_a_row_was_lost(rows, text):
    found = rows(text.replace("92", "90"))
    assert (found.reader.stated_totals, "out by 2.00 EUR" in found.notes) == ({"EUR": -1000}, True)


def test_an_archive_of_daily_files_is_one_statement(rows):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("2.xml", CAMT.replace("ord-1", "ord-2"))
        archive.writestr("1.xml", CAMT)
    assert rows(data.getvalue()).of("reference") == ["ord-1", "ord-2"]


def test_a_batch_gives_its_payments_only_if_they_add_up_to_it(rows):
    payments = payment("ord-1", money("5.00")), payment("ord-2", money("3.00"))
    fields = "reference provider_ref amount"
    assert rows(camt(entry("8.00", *payments))).of(fields) == [("ord-1", "", -500), ("ord-2", "", -300)]
    assert rows(camt(entry("9.00", *payments))).of(fields) == [("", "B1", -900)]


def test_camt_tells_what_is_pending_returned_or_in_another_currency(rows):
    instructed = '<AmtDtls><InstdAmt><Amt Ccy="USD">9.00</Amt></InstdAmt></AmtDtls>'
    found = rows(
        camt(
            entry("8.00", payment("NOTPROVIDED", instructed)),
            entry("1.00", payment("ord-2"), status="<Cd>PDNG</Cd>"),
            entry("2.00", payment("ord-3", "<RtrInf><Rsn><Cd>AC04</Cd></Rsn></RtrInf>"), side="CRDT"),
            entry("2.00", payment("ord-4"), more="<RvslInd>true</RvslInd>"),
        )
    )
    assert found.of("reference meaning category own_amount") == [
        ("", "done", "", -900),
        ("ord-2", "accepted", "", None),
        ("ord-3", "done", "reversal", None),
        ("ord-4", "done", "reversal", None),
    ]
    assert "missing" not in found.notes


@pytest.mark.parametrize(
    ("line", "text", "expected"),
    [
        ("D8,00NTRFNONREF", "116?00SEPA?20EREF+order 2026\n 0?2114SVWZ+Rent", ("order 2026 014", -800, "")),
        ("D8,00NTRFEREF", "/EREF/ord-1/REMI/Rent", ("ord-1", -800, "")),
        ("D8,00NTRFrc0123456789abcdef0123\nSmith", "Rent", ("rc0123456789abcdef0123", -800, "")),
        ("D8,00NTRFord-1           Smith", "Rent", ("ord-1", -800, "")),
        ("C8,00NTRFNONREF", "159?00RETOURE?20EREF+ord-1?34914", ("ord-1", 800, "reversal")),
        ("D0008.25NTRFord-1.5", "Rent", ("ord-1.5", -825, "")),
        ("D8,00NONREF", "Rent", ("", -800, "")),
        ("RC8,00NTRFord-1", "Rent", ("ord-1", -800, "reversal")),
        ("D8,00NCHGNONREF", "Charges", ("", -800, "fee")),
    ],
)
def test_mt940_is_read_as_banks_write_it(rows, line, text, expected):
    content = MT940.replace("DR8,00NTRFord-1//B1\n:86:Rent", f"{line}\n:86:{text}")
    assert rows(content).of("reference amount category") == [expected]


def test_a_reference_that_mt940_breaks_over_two_lines_is_whole_in_the_text(rows):
    (row,) = rows(MT940.replace("Rent", "Rent for rc01234\n56789 thanks"))
    assert "rc0123456789" in row.text.split()


@pytest.mark.parametrize(("good", "bad", "line"), [("DR8,00", "X", 5), ("EUR100,00", "100000,00", 4)])
def test_a_bad_line_of_mt940_is_named(rows, good, bad, line):
    with pytest.raises(Unreadable, match=f"Line {line} is not valid MT940"):
        rows(MT940.replace(good, bad))


def test_ofx_is_read_with_its_zone_whether_or_not_its_tags_are_closed(rows):
    closed = OFX.replace("<MEMO>Rent", "</NAME><MEMO>Rent</MEMO>").partition("\n\n")[2]
    for content in (OFX, f'<?xml version="1.0"?><?OFX OFXHEADER="200"?>{closed}'):
        assert rows(content).of("at text") == [("2026-03-14T14:15:00Z", "Smith & Sons Rent")]
    with pytest.raises(Unreadable, match="no statement of a bank or card"):
        rows(OFX.replace("STMTRS", "INVSTMTRS"))
