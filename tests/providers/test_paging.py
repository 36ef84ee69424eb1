import httpx
import pytest

from reconcile.providers.paging import read_list

NEXT = "https://api.example/rows?page=2"


def read(first, headers=None, url="/rows", rows=(1, 2), **options):
    """The first page has `rows` and the fields of `first`. The second has one row and no more."""

    def answer(request):
        assert request.url.host == "api.example"
        if request.url.params.get("page") == "2":
            return httpx.Response(200, json={"rows": [3]})
        return httpx.Response(200, json={"rows": list(rows), **first}, headers=headers)

    with httpx.Client(base_url="https://api.example", transport=httpx.MockTransport(answer)) as client:
        return read_list(client, url, "rows", **options)


@pytest.mark.parametrize(
    ("first", "options"),
    [
        ({"_links": {"self": {"href": "/rows"}, "next": {"href": NEXT}}}, {}),
        ({"links": [{"rel": "self", "href": "/rows"}, {"rel": "next", "href": NEXT, "method": "GET"}]}, {}),
        ({"@odata.nextLink": NEXT}, {}),
        ({"@odata.nextLink": NEXT}, {"next_page": "@odata.nextLink"}),
        ({"paging": {"next": "?page=2"}}, {"next_page": "pagin.next"}),
        ({"meta": {"a.b": "2"}}, {"next_page": "meta.a.b", "cursor": "page"}),
        ({}, {"headers": {"Link": f'</rows>; rel="first", <{NEXT}>; rel="next last"'}}),
    ],
)
def test_a_next_page_is_followed_to_the_end(first, options):
    listing = read(first, **options)
    assert (listing.rows, listing.doubt, listing.ended) == ([1, 2, 3], "", True)


@pytest.mark.parametrize("rows", [(), (1, 2)])
@pytest.mark.parametrize(
    ("first", "options"),
    [
        *(({name: "abc"}, {}) for name in ("cursor", "nextToken", "continuation_token", "NextMarker")),
        *(({name: True}, {}) for name in ("hasNext", "has_more", "IsTruncated", "incomplete_results")),
        *(({name: False}, {}) for name in ("last", "isLast", "done")),
        *(({name: 3}, {}) for name in ("total", "count", "@odata.count", "totalPages", "next_page")),
        ({"has_more": "true"}, {}),
        ({"pageInfo": {"hasNextPage": True}}, {}),
        ({"meta": {"pagination": {"total_count": "30"}}}, {}),
        ({"paging": {"cursors": {"after": "abc"}}}, {}),
        ({"LastEvaluatedKey": {"id": "abc"}}, {}),
        ({"next": None, "total": 30}, {}),
        ({"next": "https://elsewhere.example/rows"}, {}),
        ({"next": "//elsewhere.example/rows"}, {}),
        ({"next": "http://api.example/rows?page=2"}, {}),
        ({"next": "/rows"}, {}),
        ({"weiter": "abc"}, {"next_page": "wieter", "cursor": "page"}),
        ({"weiter": "abc"}, {"next_page": "weiter"}),
        *(({}, {"headers": {name: "30"}}) for name in ("X-Total-Count", "X-Next-Page", "x-ms-continuation")),
        ({}, {"headers": {"Content-Range": "0-1/30"}}),
    ],
    ids=str,
)
def test_paging_that_is_not_followed_leaves_a_doubt(first, options, rows):
    assert read(first, rows=rows, **options).doubt


@pytest.mark.parametrize(("first", "url"), [({"per_page": 2}, "/rows"), ({}, "/rows?limit=2")])
def test_a_full_page_leaves_a_doubt(first, url):
    assert read(first, url=url).doubt
    assert not read(first, url=url, rows=[1]).doubt


@pytest.mark.parametrize(
    ("first", "options"),
    [
        ({"has_more": False, "url": "/rows", "limit": 2}, {}),
        ({"next": None, "previous": "/rows?page=0", "count": 2}, {}),
        ({"pageInfo": {"hasNextPage": False, "endCursor": "abc"}}, {}),
        ({"has_more": False, "next_cursor": "abc"}, {"next_page": "next_cursor", "cursor": "page"}),
        ({"page": 1, "total_pages": 1, "total_amount": 5000}, {}),
        ({"weiter": None}, {"next_page": "weiter"}),
        ({}, {"headers": {"X-Total-Count": "2", "X-RateLimit-Remaining": "99"}}),
    ],
    ids=str,
)
def test_a_list_that_says_it_ends_is_whole(first, options):
    listing = read(first, **options)
    assert (listing.rows, listing.doubt, listing.ended) == ([1, 2], "", True)
