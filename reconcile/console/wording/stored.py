"""The sentences that are stored in English with stages and evidence, and their translation when shown."""

import re
from functools import cache

from django.utils.translation import gettext, gettext_noop

from reconcile.console.wording.masking import Mask
from reconcile.core.states import Source
from reconcile.models import Evidence

MAX_LENGTH = 500

# A %(reason)s is another stored sentence. Every other value is shown as it is.
KNOWN = (
    # The engine
    gettext_noop("It belongs to another tenant."),
    gettext_noop("It belongs to another account."),
    gettext_noop("It comes from live mode."),
    gettext_noop("It comes from test mode."),
    gettext_noop("The provider reports another amount or currency."),
    gettext_noop("The answer is not about this stage. %(reason)s"),
    gettext_noop("The details were larger than %(limit)s bytes."),
    gettext_noop("This attempt may make %(limit)s requests (max_requests, max_calls)."),
    gettext_noop("An earlier request of this attempt was sent. Then: %(reason)s"),
    gettext_noop("The deadline passed before the request could leave."),
    gettext_noop("No permit of the rate limit was to be had in time."),
    gettext_noop("The stage returned %(type)s, which is not the outcome of a send."),
    gettext_noop("The stage reported %(outcome)s after a request that got no answer."),
    gettext_noop("The lookup returned %(type)s, not an outcome or a list of them."),
    gettext_noop("The lookup failed: %(reason)s"),
    gettext_noop("The lookup did not answer within its deadline."),
    gettext_noop("The lookup just before the redo kept failing."),
    gettext_noop("Not sent: the work was no longer wanted."),
    gettext_noop("Not sent: %(reason)s"),
    gettext_noop("Not run: its lease had run out."),
    gettext_noop("on_change raised %(error)s"),
    gettext_noop("The database was restored after the approval."),
    gettext_noop("The database was restored while it was being sent."),
    gettext_noop("It may have been sent since the backup was taken."),
    gettext_noop("The work was no longer wanted."),
    gettext_noop("The work expired."),
    gettext_noop("A restore was declared."),
    gettext_noop("This is a copy of %(name)s."),
    gettext_noop("The stage is never sent or looked up here."),
    gettext_noop("There was no answer within the deadline of %(seconds)s s."),
    gettext_noop("No original reference was given, so not finding it proves nothing."),
    gettext_noop("New evidence arrived after the approval."),
    gettext_noop("The approval expired before the redo could be sent."),
    gettext_noop("The redo was approved as safe, and now may duplicate."),
    gettext_noop("The worker did not report before its lease ran out."),
    gettext_noop("The engine could not move this stage on: %(reason)s"),
    gettext_noop("What the stage reported could not be read: %(error)s"),
    gettext_noop("The lookup reported %(outcome)s after a request that failed."),
    gettext_noop("The lookup reported %(outcome)s after a reply that may have been cut short."),
    gettext_noop("The lookup reported %(outcome)s while the provider was still working on its answer."),
    gettext_noop("A repeat must carry the idempotency key of the first send."),
    gettext_noop("The provider lists our reference in another case, or cut short."),
    gettext_noop("The list came with word of an error (%(sign)s)."),
    gettext_noop("The stage reported %(outcome)s after a write that may have had an effect."),
    gettext_noop("The stage reported %(outcome)s, but no reply to its write said so."),
    gettext_noop("call.http or call.permit() was used after its attempt had ended."),
    gettext_noop("call.http or call.permit() belongs to another attempt. Do not keep them."),
    gettext_noop("Not sent: still_wanted ran past the deadline of %(seconds)s s."),
    gettext_noop("It ran past its deadline of %(seconds)s s, and was undone."),
    gettext_noop("on_change took over %(seconds)s s."),
    gettext_noop(
        "The provider's next permit is further ahead than its limits explain. A clock may have jumped."
    ),
    gettext_noop("Another database transaction holds the provider's limits, so no call can begin."),
    gettext_noop(
        "Workers that know this stage are running, and none has taken it. Look for turn_failed in their logs."
    ),
    # HTTP and JSON APIs
    gettext_noop("The provider answered %(status)s."),
    gettext_noop("The URL needs http:// or https:// and a host. Is base_url set?"),
    gettext_noop("The connection timed out."),
    gettext_noop("The connection was refused or could not be made."),
    gettext_noop("The connection closed without a whole reply."),
    gettext_noop("The connection broke."),
    gettext_noop("The request timed out."),
    gettext_noop("The reply is over %(limit)s bytes (max_response_bytes)."),
    gettext_noop("The reply has no list at %(path)s."),
    gettext_noop("This provider has no lookup by our reference."),
    gettext_noop("The next page is on another host, which must not get our key."),
    gettext_noop("The path needs a name or number at %(path)s."),
    gettext_noop("The provider's object has no value at %(path)s."),
    gettext_noop("The provider's object has no %(path)s."),
    gettext_noop("The provider's answer does not bear our reference."),
    gettext_noop("The provider reports the status %(status)s."),
    gettext_noop("The status %(status)s has no meaning in this provider's fields."),
    gettext_noop("The amount is not a whole number of minor units."),
    gettext_noop("The proxy answered %(status)s."),
    gettext_noop("The reply is packed as %(coding)s. Only gzip and deflate are read."),
    gettext_noop("The packed reply was cut short."),
    gettext_noop("The list leads back to a page that was read."),
    gettext_noop("The list may have more pages (%(sign)s). Set next_page and cursor to reach them."),
    gettext_noop("The reply has nothing at next_page (%(path)s), and does not say that it ends."),
    gettext_noop("The list does not say that it ends. If it is never cut short, set next_page=False."),
    gettext_noop("The provider refused it as something that it has already (%(code)s)."),
    # Mail
    gettext_noop("The mail bounced (%(code)s)."),
    gettext_noop("Postmark refused it with error code %(code)s."),
    gettext_noop("Postmark answered 200 without taking the message under an id."),
    gettext_noop("Not sent: a stage sends to one recipient, so that a bounce has one meaning."),
    gettext_noop("The mail server answered %(status)s."),
    gettext_noop("The whole message was sent, and the mail server gave no clear answer."),
    gettext_noop("Not sent: the mail server lacks STARTTLS, AUTH or SMTPUTF8, which this mail needs."),
    gettext_noop("Not sent: the connection failed before the end of the message."),
    gettext_noop("Not sent: the sender or a recipient is missing, or is not an address."),
    gettext_noop("Not sent: the mail server's certificate is not trusted."),
    gettext_noop("Not sent: a header holds a line break or an address that cannot be read."),
    gettext_noop("The search found more messages than its first page holds."),
    gettext_noop("Postmark reports both a delivery and a soft bounce."),
    gettext_noop("Postmark reports a bounce (%(code)s)."),
    # Storage
    gettext_noop("The object's content is not what was to be stored."),
    gettext_noop("Not sent: the file is over %(limit)s bytes. Raise part_size."),
    gettext_noop("Other work stored the object under this key."),
    gettext_noop("An object is there, with no checksum to compare its content with."),
    gettext_noop("The object under this key is another tenant's."),
    gettext_noop("The bucket is in another region."),
    gettext_noop("The storage answered %(status)s."),
    gettext_noop("An object's key has 1 to 1,024 bytes."),
    gettext_noop('An object\'s key may have no empty, "." or ".." segment.'),
    gettext_noop("Not sent: the boto3 session could not get its credentials."),
    # Stripe and Twilio
    gettext_noop("Nothing bears our reference, but %(count)s made by other code may be this one."),
    gettext_noop("It bears no reference."),
    gettext_noop("Stripe answered %(status)s."),
    gettext_noop("Stripe reports that the %(noun)s failed (%(code)s)."),
    gettext_noop("Stripe reports a fraction of a minor unit."),
    gettext_noop("Stripe has seen this reference before, in another request."),
    gettext_noop("Not sent: the amount must be a positive whole number of minor units."),
    gettext_noop("Not sent: Stripe takes no fraction of a whole %(currency)s."),
    gettext_noop("Twilio cannot be searched by our reference. %(count)s of its messages may be this one."),
    gettext_noop("Twilio cannot be searched by our reference, and lists no message like this one."),
    gettext_noop("Twilio reports the message as %(status)s."),
    gettext_noop("Twilio refused it with error %(code)s."),
    gettext_noop("Same recipient and text."),
    gettext_noop("Same recipient; the text was not compared."),
    gettext_noop("Stripe has news of it (%(code)s)."),
    gettext_noop("Stripe reports a dispute (%(status)s, %(code)s)."),
    # Webhooks
    gettext_noop("It is of another account, mode or tenant."),
    gettext_noop("No running release knows its stage."),
    gettext_noop("Its operation has been purged."),
    gettext_noop("Its content was erased before it found a stage."),
    gettext_noop("It could not be applied. The log has the cause."),
    gettext_noop("It could not be read: %(error)s"),
    gettext_noop("It names several stages."),
    gettext_noop("No stage has its reference or id."),
    gettext_noop("It waits for a call to end, so that its stage can be looked up."),
    gettext_noop("It does not say what happened, and its stage cannot be looked up."),
    gettext_noop("A webhook cannot prove that it did not happen."),
    # Alerts
    gettext_noop("The channel is no longer set up for this team."),
    gettext_noop("The owner has no email address, and EMAIL_TO is empty."),
    gettext_noop("The mail backend did not take it."),
    gettext_noop("No connection to the mail server was made: %(error)s."),
    # Statements
    gettext_noop("Statement %(number)s does not list it, which proves nothing."),
    gettext_noop("Statement %(number)s, row %(row)s, says that it failed."),
    gettext_noop("Statement %(number)s, row %(row)s, lists it."),
    gettext_noop("Statement %(number)s, row %(row)s (%(name)s): %(reason)s"),
    gettext_noop("Statement %(number)s, row %(row)s: %(reason)s"),
    gettext_noop("Statement %(number)s (%(name)s): %(reason)s"),
)
# No longer written, but still in the rows of an earlier release.
RETIRED = (gettext_noop("The list has more pages. Set next_page to reach them."),)

_PLACE = re.compile(r"%\((\w+)\)s")
_VALUES = {"number": r"\d+", "row": r"\d+", "reason": ".+"}
_WITHIN_A_SENTENCE = r"(?:(?!\. ).){1,250}?"


def translated(text: str) -> str:
    """A sentence that is not known stays as it is. An app adds its own by marking them with gettext_noop."""
    if not text or len(text) > MAX_LENGTH:
        return text
    if text.endswith(".") and "%(" not in text and (whole := gettext(text)) != text:
        return whole
    for pattern, shape in _shapes():
        if found := shape.fullmatch(text):
            values = found.groupdict()
            if "reason" in values:
                values["reason"] = translated(values["reason"])
            return gettext(pattern) % values
    first, end, rest = text.partition(". ")
    if not end:
        return text
    first = translated(f"{first}.")
    return first + ("" if first.endswith("。") else " ") + translated(rest)


def reason_of(line: Evidence, mask: Mask) -> str:
    """What a person wrote stays in their own words."""
    text = mask.text(line.reason)
    return text if line.source == Source.PERSON else translated(text)


@cache
def _shapes() -> list[tuple[str, re.Pattern[str]]]:
    # One that ends in a reason takes any text there, so it is tried last.
    patterns = sorted(filter(_PLACE.search, KNOWN), key=lambda pattern: "%(reason)s" in pattern)
    return [(pattern, _shape(pattern)) for pattern in patterns]


def _shape(pattern: str) -> re.Pattern[str]:
    parts = _PLACE.split(pattern)
    parts[::2] = map(re.escape, parts[::2])
    # A value never holds a sentence's end, or a longer text would pass for the one that it begins with.
    parts[1::2] = (f"(?P<{name}>{_VALUES.get(name, _WITHIN_A_SENTENCE)})" for name in parts[1::2])
    return re.compile("".join(parts))
