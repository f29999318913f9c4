from random import Random

import pytest
from kombu.exceptions import OperationalError

from beatqueue import Queues
from beatqueue.broker import census, limits
from beatqueue.broker.cluster import slot_of
from beatqueue.broker.durability import find_flaws, read_facts
from beatqueue.broker.errors import ConfigurationError
from beatqueue.broker.fetching import Holder, Sources
from beatqueue.broker.keys import Lane
from beatqueue.broker.leases import Profile
from beatqueue.broker.sending import Outgoing, send
from beatqueue.testing.cluster import ValkeyCluster, is_primary
from beatqueue.testing.waiting import wait_for
from tests.topologies import shop
from tests.topologies.load import steady_load


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with ValkeyCluster(tmp_path_factory.mktemp("cluster"), node_timeout_ms=15_000) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    for node in shared_cluster.nodes:
        node.client.flushall()
    return shared_cluster


def publish(connection, queue, **options):
    connection.Producer().publish("hello", routing_key=queue, **options)


def slot_of_queue(server, queue):
    return slot_of(server.shard_of(Lane(queue)).tagged(queue))


def ready_by_node(cluster):
    return [sum(map(node.client.llen, node.client.scan_iter(_type="list"))) for node in cluster.nodes]


def test_queues_spread_over_the_nodes_from_an_ordinary_url(connect, cluster):
    connection = connect(cluster.nodes[1].url, global_keyprefix="shop:")
    for number in range(30):
        publish(connection, f"queue-{number}")

    assert sum(ready_by_node(cluster)) == 30
    assert min(ready_by_node(cluster)) >= 5
    assert all(key.startswith(b"shop:{") for node in cluster.nodes for key in node.client.scan_iter())


def test_a_prefix_with_a_hash_tag_keeps_stocks_key_names(connect, cluster):
    connection = connect(cluster.url, global_keyprefix="{shop}:", partitions={"inbox": 4})
    publish(connection, "inbox")

    assert connection.default_channel.client.llen("{shop}:inbox") == 1
    assert connection.default_channel.basic_get("inbox").payload == "hello"


def test_what_cannot_work_on_a_cluster_is_refused_with_the_fix(connect, cluster):
    with pytest.raises(OperationalError, match="End the URL in /0"):
        publish(connect(cluster.url.replace("/0", "/3")), "inbox")
    with pytest.raises(ConfigurationError, match="global_keyprefix"):
        publish(connect(cluster.url, global_keyprefix="shop{}"), "inbox")
    with pytest.raises(ValueError, match="partitions"):
        server = connect(cluster.url, partitions={"hot": 2}).transport.server
        limits.set_queue_limit(server, "hot", limits.Rule(concurrency=1))


@pytest.mark.parametrize("seed", range(3))
def test_fetches_come_in_the_order_that_one_server_gives(connect, cluster, valkey, seed):
    queues, orders = [f"queue-{seed}-{number}" for number in range(12)], []
    for url in (valkey.url, cluster.url):
        server, chance = connect(url).transport.server, Random(seed)
        lanes = [server.keys.lane(chance.choice(queues), chance.randrange(10)) for _ in range(150)]
        send(server, [Outgoing(lane, b'{"n":%d}' % number) for number, lane in enumerate(lanes)])
        holder, sources = (
            Holder(server, Profile(lease_seconds=60)),
            Sources(server.keys, queues, notices=True),
        )
        orders.append([])
        while fetched := holder.fetch(sources, chance.randint(1, 9)).fetched:
            orders[-1] += [item.message for item in fetched]
        assert holder.leases.ack(holder.leases.tokens()) == 150

    assert orders[0] == orders[1]


def test_a_hot_queue_is_split_and_a_worker_with_no_such_option_reads_it_all(project, cluster):
    tasks = shop.define(project, cluster.url, partitions={"celery": 6})
    for number in range(120):
        tasks.note.delay(number)
    failures = {tasks.fail.delay().id for _ in range(12)}
    assert len({tasks.once.delay("same").id for _ in range(12)}) == 1
    assert min(ready_by_node(cluster)) > 0

    with Queues(tasks.app) as queues:
        assert sum(cluster.owner(slot_of(key)).client.llen(key) for key in queues.lists("celery")) == 133
        assert queues.depth("celery").ready == census.count_ready(project.server, ["celery"]) == 133
        worker = shop.start_worker(project, "beatqueue", settings={"broker_transport_options": {}})
        assert sorted(project.wait_for_records("noted", 120)) == list(range(120))
        assert project.wait_for_dead(12).keys() == failures
        shop.tour(project, worker, "partitions")
        queues.pause("celery")
        assert sum(queues.replay(task_id) for task_id in failures) == queues.purge("celery") == 12


def test_the_tasks_of_a_lost_worker_come_back_on_every_shard(project, cluster):
    tasks = shop.define(project, cluster.url, lease_seconds=1)
    tasks.app.conf.task_acks_late = True
    late = {"task_acks_late": True}
    doomed = shop.start_worker(project, concurrency=4, settings=late)
    for queue in shop.QUEUES:
        tasks.long.apply_async([queue], queue=queue)
    project.wait_for_records("began", 4)

    doomed.kill()
    for queue in shop.QUEUES:
        project.open(queue)
    shop.start_worker(project, "gevent", settings=late)

    assert sorted(project.wait_for_records("ended", 4)) == sorted(shop.QUEUES)


@pytest.mark.slow
def test_a_list_of_replicas_leads_to_the_primaries_and_a_risk_names_its_node(connect, tmp_path):
    with ValkeyCluster(tmp_path, replicated=True) as cluster:
        primaries = cluster.primaries
        connection = connect(";".join(cluster.replica_of(node).url for node in primaries[:2]))
        publish(connection, "inbox")
        assert connection.default_channel.basic_get("inbox").payload == "hello"

        primaries[1].client.config_set("maxmemory-policy", "allkeys-lru")
        (flaw,) = find_flaws(read_facts(connection.transport.server))
        assert f"-p {primaries[1].port} CONFIG SET" in flaw.fix


def test_everything_works_through_resharding_and_a_failover(project, tmp_path):
    with ValkeyCluster(tmp_path, replicated=True) as cluster:
        tasks = shop.define(project, cluster.url, beat=True, wait_for_replicas=1, partitions={"celery": 3})
        beat, worker = project.start("celery", "beat"), shop.start_worker(project, "prefork")
        tasks.long.apply_async(["failover"], queue="emails")
        project.wait_for_records("began")
        shop.wait_for_ticks(project)
        first_shard = slot_of(project.server.shards[0].tagged(""))

        with steady_load(project) as load:
            for slot in (first_shard, *(slot_of_queue(project.server, queue) for queue in shop.QUEUES)):
                owner = cluster.owner(slot)
                cluster.move_slot(slot, next(node for node in cluster.primaries if node is not owner))
                load.wait_for_more()
            wait_for(cluster.is_whole)
            old = cluster.owner(slot_of_queue(project.server, "emails"))
            replica = cluster.replica_of(old)
            old.kill()
            wait_for(lambda: is_primary(replica), "the promotion")
            old.start()
            wait_for(cluster.is_whole)
            load.wait_for_more()
        project.open("failover")

        load.assert_each_ran_once()
        assert project.wait_for_records("ended") == project.records("began") == ["failover"]
        assert project.dead() == []
        shop.tour(project, worker, "after")
        shop.wait_for_ticks(project)
        assert beat.running


def test_no_script_runs_on_a_slot_that_is_half_moved(connect, cluster):
    connection = connect(cluster.url, publish_timeout=0.3)
    publish(connection, "inbox")
    slot = slot_of_queue(connection.transport.server, "inbox")
    home = cluster.owner(slot)

    def try_to_send():
        with pytest.raises(OperationalError, match="while a slot moves"):
            publish(connection, "inbox")

    cluster.move_slot(slot, next(node for node in cluster.nodes if node is not home), try_to_send)
    publish(connection, "inbox")
    cluster.move_slot(slot, home)

    assert census.count_ready(connection.transport.server, ["inbox"]) == 2
