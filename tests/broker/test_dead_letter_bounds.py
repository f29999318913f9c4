from beatqueue.broker import dead_letters
from beatqueue.broker.dead_letters import KEEP_BYTES, KEEP_COUNT, Box, Death, Reason
from beatqueue.broker.envelope import Summary
from beatqueue.broker.fetching import Holder, Sources
from beatqueue.broker.leases import Profile


def bury(server, messages, reason):
    holder, sources = Holder(server, Profile(lease_seconds=600)), Sources(server.keys, ["celery"])
    server.call("LPUSH", "celery", *messages)
    while fetched := holder.fetch(sources, 200).fetched:
        for item in fetched:
            dead_letters.bury(holder.leases, item.token, Summary(), "worker", Death(reason, "an error"))
            holder.tokens.discard(item.token)


def count(server, reason):
    return dead_letters.count_letters(server, Box(reason, "celery"))


def test_ordinary_failures_never_push_out_other_letters_and_trims_are_counted(server, caplog):
    bury(server, ["a lost charge"], Reason.WORKER_LOST)
    bury(server, ["a failure"] * (KEEP_COUNT + 3), Reason.FAILED)
    assert (count(server, Reason.WORKER_LOST), count(server, Reason.FAILED)) == (1, KEEP_COUNT)
    assert dead_letters.count_trimmed(server) == {"celery": 3}
    assert "The oldest failed dead letters of queue 'celery' were dropped" in caplog.text


def test_letters_are_bounded_in_bytes_but_the_newest_always_stays(server):
    bury(server, ["x" * (KEEP_BYTES // 4)] * 5, Reason.INVALID)
    assert count(server, Reason.INVALID) == 3
    bury(server, ["x" * (KEEP_BYTES + 1)], Reason.INVALID)
    assert count(server, Reason.INVALID) == 1


def test_old_letters_go_without_new_ones_coming(server, valkey):
    bury(server, ["old", "new"], Reason.REJECTED)
    index = server.keys.dead_index("rejected:celery")
    fifteen_days_ago = server.now() - 15 * 86400 * 10**6
    valkey.client.zadd(index, {valkey.client.zrange(index, 0, 0)[0]: fifteen_days_ago})
    dead_letters.trim_all(server)
    assert count(server, Reason.REJECTED) == 1
