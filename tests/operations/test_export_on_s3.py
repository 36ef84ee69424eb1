import json

import pytest

from operations.export import files, links, stages, storage
from operations.providers import mail
from reconcile.core import registry
from reconcile.testing.proxy import HttpProxy
from tests.operations.shops import Shop, rows_of, stored
from tests.providers.servers import weed  # noqa: F401
from tests.support import wait_for


@pytest.fixture
def bucket(weed, connect, set_options, workers, settings, monkeypatch):  # noqa: F811
    """The setting is read at start-up, so the worker is a real process. Here, only the store is swapped."""
    account, arguments = connect(mail), weed.bucket()
    with HttpProxy(weed.url, keep_host=True) as proxy:
        set_options(S3={**arguments, "endpoint": proxy.url, "lookup_after": [0.05, 0.1], "backoff": 0.05})
        del registry.providers["storage"]
        store = storage._chosen()
        for module in (files, links):
            monkeypatch.setattr(module, "store", store)
        for stage in (stages.file, stages.download):
            monkeypatch.setattr(stage, "provider", store.provider)
        workers.start("--lane", "interactive", OPERATIONS=settings.OPERATIONS)
        yield arguments["bucket"], proxy, account


def test_on_s3_a_lost_reply_leaves_one_file_and_a_wrong_file_is_caught(bucket, weed):  # noqa: F811
    name, proxy, account = bucket
    proxy.script("drop_reply", method="PUT", path=".csv")
    shop = Shop()
    record = shop.ask()
    wait_for(lambda: set(record.states().values()) == {"done"}, "the export")

    file, manifest = weed.keys(name)
    content = shop.download()
    assert (content, len(rows_of(content))) == (weed.content(name, file), 12)
    assert json.loads(weed.content(name, manifest))["sha256"] == files.fingerprint([content])["sha256"]
    uploads = [each for each in proxy.forwarded() if each.method == "PUT" and ".csv" in each.path]
    assert [each.fault for each in uploads] == ["drop_reply"]
    assert (len(account.effects()), stored()) == (1, [])

    weed.client.put_object(Bucket=name, Key=file, Body=content.replace(b"acme", b"evil"))
    assert shop.client.get(shop.link()).status_code == 503
    wait_for(lambda: record.states()["file"] == "missing", "the damage to be noticed")

    store = files.store
    weed.client.put_object(Bucket=name, Key="another", Body=b"")
    store.delete([file, manifest, "never there"])
    assert weed.keys(name) == ["another"]
