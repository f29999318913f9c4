from dataclasses import replace

from beatqueue.broker.fetching import MAX_FETCH_BYTES, Holder, Sources
from beatqueue.broker.keys import Lane
from beatqueue.broker.leases import Profile
from beatqueue.broker.sending import Outgoing, send


def test_a_fetch_is_bounded_by_bytes_and_keeps_the_order(server):
    server.options = replace(server.options, publish_timeout=60)
    sizes = [10] * 6 + [MAX_FETCH_BYTES // 3] * 5 + [MAX_FETCH_BYTES + 1, 10]
    messages = [bytes([65 + number]) * size for number, size in enumerate(sizes)]
    for message in messages:
        send(server, [Outgoing(Lane("celery"), message)])
    holder, sources = Holder(server, Profile(lease_seconds=600)), Sources(server.keys, ["celery"])

    hauls = [holder.fetch(sources, 256) for _ in range(3)]

    assert [len(haul.fetched) for haul in hauls] == [9, 3, 1]
    assert [haul.first_with_messages >= 0 for haul in hauls] == [True, True, False]
    assert [hash(item.message) for haul in hauls for item in haul.fetched] == list(map(hash, messages))
