import pytest
from django.core.exceptions import ImproperlyConfigured

from reconcile import DefinitionError, conf
from reconcile.remote import declarations

BANK = "[providers.bank]\ndedupes_for = false\n"
STAGE = '[operations.payout.stages.transfer]\nprovider = "bank"\n'
WHOLE = BANK + STAGE + "lookup = false\n"


def test_a_file_as_windows_saves_it_is_read_with_its_durations_and_order(load):
    text = BANK.replace("false", '"24h"') + 'lookup_after = ["500ms", 30, "1.5m"]\n' + STAGE
    text += 'lookup = "poll"\nafter = ["hold"]\n' + STAGE.replace("transfer", "hold") + "lookup = false\n"
    (operation,) = load(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert list(operation.stages) == ["hold", "transfer"]
    policy = operation.stages["transfer"].policy
    assert (policy.dedupes_for, policy.lookup_after, policy.has_lookup) == (86_400, (0.5, 30, 90), True)
    assert not operation.stages["hold"].policy.has_lookup


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "declares no operation"),
        ("[providers.bank\n", "line 1"),
        (WHOLE.encode("utf-16"), "not UTF-8"),
        (WHOLE.replace("[operations", "[operation"), "Did you mean 'operations'"),
        (WHOLE.replace("dedupes_for = false", ""), "[providers.bank] needs dedupes_for"),
        (WHOLE.replace("dedupes_for = false", "dedupes_for = true"), "dedupes_for must be seconds"),
        (WHOLE.replace("dedupes_for", "dedupe_for"), "Did you mean 'dedupes_for'"),
        (BANK + 'deadline = "soon"\n', "[providers.bank] deadline must be seconds"),
        (BANK + 'rate = "fast"\n', "rate must look like"),
        (BANK + "deadline = -1\n", "more than 0"),
        ("providers = 3", "providers must be a table"),
        ("providers.bank = 3", "[providers.bank] must be a table."),
        (BANK + "attempts = true", "attempts must be a whole number."),
        (BANK + 'reserve = "half"', "reserve must be a number."),
        (BANK + 'live = "yes"', "live must be true or false."),
        (BANK + "zzz = 1", "has no key 'zzz'. Its keys are: account, accounts, attempts, "),
        (WHOLE + "after = [1]", "after must be text in quotes."),
        (WHOLE + "[operations.payout]\nsamples = [1]", "samples must be a table."),
        ("[operations.payout.stages]", "[operations.payout] needs stages: at least one"),
        (BANK + "[operations.payout]\n", "[operations.payout] needs stages"),
        (BANK + STAGE, "[operations.payout.stages.transfer] needs lookup"),
        (STAGE + "lookup = false", "no [providers.bank] table"),
        (WHOLE + 'after = "hold"', "after names 'hold'"),
        (WHOLE + 'after = "transfer"', "wait for each other"),
        (WHOLE + 'amount = "cents"', "both amount and currency"),
        (WHOLE + 'redo = "https://pay.example.com"', "needs secret_env"),
        (WHOLE + 'redo = "file:///tmp/x"', 'redo must be "poll", or a URL'),
        (WHOLE + 'redo = "https://pay.example.com:port/"', 'redo must be "poll", or a URL'),
        (WHOLE + 'redo = "https://a:hunter2@pay.example.com"', "user name or password"),
        (WHOLE + 'redo = "${NOT_SET_ANYWHERE}/x"', "NOT_SET_ANYWHERE, which is not set"),
        (WHOLE + '[operations.payout]\nsecret_env = "whsec_hunter2"', "never the secret"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_place_and_no_secret(text, says, load):
    with pytest.raises(DefinitionError) as raised:
        load(text)
    message = str(raised.value)
    assert says in message and "operations.toml: " in message and "hunter2" not in message


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(DefinitionError, match=r"nowhere\.toml: cannot be opened"):
        declarations.load(tmp_path / "nowhere.toml")


@pytest.mark.parametrize("given", [{"OPERATIONS": 3}, {"LIST_RATE": "often"}, {"MAX_BODY_BYTES": 0}])
def test_a_wrong_option_is_named(given, configure):
    configure(API=given)
    with pytest.raises(ImproperlyConfigured, match=next(iter(given))):
        conf.api()
