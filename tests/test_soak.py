from random import Random

import pytest

from tests.tasks.isolation import own_apps

# Its tasks would otherwise join the app of every other test.
with own_apps():
    from soak.run import SAMPLES
    from soak.sampling import family_of
    from soak.verdict import MIB, State, judge

STEADY = {"valkey/keys": 900, "valkey/memory": 20 * MIB, "valkey/connections": 40, "pool/memory": 90 * MIB}


def states(changes):
    samples = [STEADY | changes(index) for index in range(SAMPLES)]
    return {finding.measure: finding.state for finding in judge(samples) if finding.state != State.LEVEL}


def test_warm_up_noise_and_spikes_are_level():
    chance = Random(1)

    def changes(index):
        memory = (90 + min(index, 30) + chance.random()) * MIB
        return {
            "pool/memory": memory,
            "valkey/connections": 400 if index % 9 == 0 else chance.randint(30, 45),
        }

    assert states(changes) == {}


@pytest.mark.parametrize(
    ("measure", "each_sample"),
    [
        ("pool/memory", 50_000),
        ("pool/files", 0.25),
        ("valkey/connections", 0.25),
        ("valkey/keys", 3),
        ("key locks/entries", 1),
        ("key new-kind:/keys", 1),
        ("table beatqueue_changes/rows", 0.25),
    ],
)
def test_a_slow_leak_fails(measure, each_sample):
    assert states(lambda n: {measure: STEADY.get(measure, 0) + n * each_sample}) == {measure: State.GROWING}


@pytest.mark.parametrize(("each_sample", "state"), [(20, State.FILLING), (60, State.OVER)])
def test_a_bounded_store_may_fill_up_to_its_bound_and_hides_no_other_growth(each_sample, state):
    def changes(index, leak=0):
        size = index * each_sample * 2000
        letters = {"key dead:/keys": 1, "key dead:/entries": index * each_sample, "key dead:/bytes": size}
        return letters | {"valkey/memory": 20 * MIB + size + index * leak}

    assert states(changes) == {"key dead:/entries": state}
    assert states(lambda index: changes(index, leak=50_000))["valkey/memory"] == State.GROWING


def test_keys_that_differ_only_in_an_id_are_counted_together():
    keys = ["beatqueue:1:held:a1", "beatqueue:1:held:b2", "celery-task-meta-1", "celery-task-meta-2"]
    keys += ["beatqueue:1:counts", "beatqueue:1:counts:7", "celery\x06\x163", "celery"]
    assert set(map(family_of, keys)) == {"held:", "celery-task-meta", "counts", "counts:", "celery"}
