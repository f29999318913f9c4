import pytest

from beatqueue.queues.filters import DeadFilter
from tests.support.queues import hold, kill_next

SHOP = """
class Trap:
    def __reduce__(self):
        return record, ("unpickled",)

@app.task
def note(*values):
    pass
"""


def states(queues, task_id):
    return [(sighting.state, sighting.queue) for sighting in queues.find(task_id).sightings]


def test_a_task_is_found_in_every_state(project, open_queues, promoter):
    shop = project.define(SHOP)
    promoter(shop.app)
    for name in ("dead", "running", "prefetched", "ready"):
        shop.note.apply_async(("x" * 10_000,), task_id=name, queue="mail", priority=5)
    shop.note.apply_async(task_id="delayed", queue="mail", countdown=500)
    kill_next(shop.app, "mail", notify=True)
    hold(shop.app, "mail", count=2, started=1)
    queues = open_queues(shop.app)

    for name in ("dead", "running", "prefetched", "ready", "delayed"):
        assert states(queues, name) == [(name, "mail")]
    assert queues.find("running").sightings[0].worker == "holder@test"
    assert not queues.find("read")


def test_a_task_is_found_at_any_depth_and_never_confused_with_its_children(project, valkey, open_queues):
    shop = project.define(SHOP)
    shop.note.apply_async(parent_id="parent", root_id="parent", task_id="child")
    filler = valkey.client.rpop("celery")
    names = ["parent", 'é"\\%[*', "0a1b2c3d-0000-4000-8000-00000000abcd"]
    for name in names:
        shop.note.apply_async(task_id=name)
        valkey.client.lpush("celery", *[filler] * 2500)
    queues = open_queues(shop.app)

    for name in [*names, f" {names[-1].upper()}\n"]:
        assert states(queues, name) == [("ready", "celery")]
    with pytest.raises(ValueError, match="empty"):
        queues.find(" ")


def test_secrets_that_the_sender_did_not_mask_are_masked(project, open_queues, promoter):
    shop = project.define(SHOP)
    promoter(shop.app)
    for options in ({}, {}, {"countdown": 500}):
        shop.app.send_task("login", ["db://u:hunter2@h"], {"password": "hunter2"}, task_id="a", **options)
    kill_next(shop.app, error="OSError('bad token=hunter2')")
    queues = open_queues(shop.app)

    assert len(queues.find("a").sightings) == 3
    assert "hunter2" not in repr([queues.find("a"), queues.dead(), queues.dead_by_error(), queues.delayed()])
    assert queues.dead(DeadFilter(error="token=h")) == []


def test_nothing_is_unpickled_to_show_a_task(project, valkey, open_queues, promoter):
    pickled = {"task_serializer": "pickle", "result_serializer": "pickle", "accept_content": ["pickle"]}
    shop = project.define(SHOP, result_backend=valkey.url, **pickled)
    promoter(shop.app)
    for options in ({}, {}, {"countdown": 500}):
        shop.note.apply_async((shop.Trap(),), task_id="trap", ignore_result=True, **options)
    kill_next(shop.app)
    shop.app.backend.store_result("trap", shop.Trap(), "SUCCESS")
    queues = open_queues(shop.app)

    assert len(queues.find("trap").sightings) == 3
    assert "Trap" in queues.dead()[0].args
    assert "Trap" in queues.delayed()[0].args
    assert project.records("unpickled") == []
