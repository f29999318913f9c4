"""The Lua scripts against a model: each message is in exactly the one state that the model expects."""

import json

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from beatqueue.broker import bindings, dead_letters, delays, limits, reaping
from beatqueue.broker.dead_letters import Death, Reason
from beatqueue.broker.envelope import Stamp, summarize
from beatqueue.broker.fetching import Holder, Sources
from beatqueue.broker.keys import Lane
from beatqueue.broker.leases import Leases, Move, Profile, mark_until
from beatqueue.broker.limits import Admission, Limit, Rule
from beatqueue.broker.locks import Lock, digest
from beatqueue.broker.sending import Outgoing, send

QUEUES = ["mail", "bills\n:é"]
LANES = [Lane(queue, suffix) for queue in QUEUES for suffix in ("", "\x06\x163")]
ONE_AT_A_TIME = [Limit("tenant", Rule(concurrency=1))]
HOUR = 3600

lanes, holders, picks = st.sampled_from(LANES), st.integers(0, 1), st.integers(0, 50)


class Broker(RuleBasedStateMachine):
    def __init__(self, server):
        super().__init__()
        server.call("FLUSHDB")
        server.call("ZADD", server.keys.promoters, "+inf", "a scheduler")
        self.server = server
        profile = Profile("worker", HOUR, max_deliveries=1000, rerun_tasks=frozenset({"late"}))
        self.holders = [Holder(server, profile) for _ in range(2)]
        self.sent = {}
        self.lanes = {}
        # By task id: "ready", "delayed", "dead", "gone" or (holder, token).
        self.states = {}
        self.marked = set()
        self.stale = []
        self.waiting = set()
        self.admitted = None
        self.lock_owners = {}

    def ids_in(self, state):
        return [task_id for task_id in self.states if self.states[task_id] == state]

    def leased(self):
        return [task_id for task_id, state in self.states.items() if isinstance(state, tuple)]

    def end_lease(self, task_id, state):
        self.stale.append(self.states[task_id])
        self.marked.discard(task_id)
        self.states[task_id] = state

    def pick_leased(self, pick):
        task_id = self.leased()[pick % len(self.leased())]
        holder, token = self.states[task_id]
        return task_id, holder.leases, token

    @rule(
        lane=lanes,
        name=st.sampled_from(["early", "late"]),
        delayed=st.booleans(),
        key=st.sampled_from("  ab"),
    )
    def send_one(self, lane, name, delayed, key):
        task_id = f"task {len(self.sent)}"
        headers = {"id": task_id, "task": name, "empty": [], "large": 2**70}
        self.sent[task_id] = {"headers": headers, "properties": {"delivery_tag": "always the same"}}
        lock = Lock(digest(key), "finished") if key.strip() else None
        raw = json.dumps(self.sent[task_id]).encode()
        refused = send(self.server, [Outgoing(lane, raw, HOUR * delayed, task_id, lock=lock)])

        owner = self.lock_owners.get(key)
        if owner and self.states[owner] not in ("dead", "gone"):
            assert refused == {task_id: owner}
            return
        assert refused == {}
        self.states[task_id], self.lanes[task_id] = "delayed" if delayed else "ready", lane
        if lock:
            self.lock_owners[key] = task_id

    @rule(number=holders, count=st.integers(1, 4), mark_count=st.integers(0, 4))
    def fetch(self, number, count, mark_count):
        holder, ready = self.holders[number], len(self.ids_in("ready"))
        haul = holder.fetch(
            Sources(self.server.keys, QUEUES), count, mark_count=mark_count, mark=mark_until(1)
        )
        assert len(haul.fetched) == min(count, ready)
        for position, item in enumerate(haul.fetched):
            task_id = summarize(item.message).task_id
            assert (self.states[task_id], self.lanes[task_id]) == ("ready", item.lane)
            self.states[task_id] = holder, item.token
            if position < mark_count:
                self.marked.add(task_id)

    @precondition(leased)
    @rule(pick=picks)
    def ack(self, pick):
        task_id, leases, token = self.pick_leased(pick)
        assert leases.ack([token]) == 1
        self.end_lease(task_id, "gone")

    @precondition(leased)
    @rule(pick=picks, to_back=st.booleans(), delay=st.sampled_from([None, HOUR]))
    def requeue(self, pick, to_back, delay):
        task_id, leases, token = self.pick_leased(pick)
        assert leases.requeue([Move(token, Stamp(redelivered=True), None, delay, task_id)], to_back) == 1
        self.end_lease(task_id, "delayed" if delay else "ready")

    @precondition(leased)
    @rule(pick=picks)
    def bury(self, pick):
        task_id, leases, token = self.pick_leased(pick)
        summary = summarize(leases.message(token))
        assert dead_letters.bury(leases, token, summary, "worker", Death(Reason.FAILED, "", notify=False))
        self.end_lease(task_id, "dead")

    @precondition(lambda self: self.stale)
    @rule(pick=picks)
    def a_stale_holder_changes_nothing(self, pick):
        holder, token = self.stale[pick % len(self.stale)]
        assert holder.leases.ack([token]) == holder.leases.requeue([Move(token)]) == 0
        assert not dead_letters.bury(holder.leases, token, summarize(b""), "", Death(Reason.FAILED, ""))

    @rule(number=holders, expired=st.booleans())
    def reap(self, number, expired):
        holder = self.holders[number]
        if expired:
            self.server.call("ZADD", self.server.keys.holders, "XX", 0, holder.leases.holder)
        reaping.reap(Leases(self.server, holder.leases.holder, if_expired=True))
        for task_id in self.leased():
            if expired and self.states[task_id][0] is holder:
                lost = task_id in self.marked and self.sent[task_id]["headers"]["task"] == "early"
                self.end_lease(task_id, "dead" if lost else "ready")

    @rule(lane=lanes, pick=picks)
    def make_due(self, lane, pick):
        if candidates := [task_id for task_id in self.ids_in("delayed") if self.lanes[task_id] == lane]:
            task_id = candidates[pick % len(candidates)]
            if pick % 2:
                assert delays.hasten(self.server, lane, [task_id]) == 1
            else:
                self.server.call("ZADD", self.server.keys.delayed(lane), 1, task_id)
                # Promotion may wait its turn behind earlier ones.
                assert delays.promote(self.server, lane) or delays.hasten(self.server, lane, [task_id])
            self.states[task_id] = "ready"
            self.waiting.discard(task_id)

    @precondition(leased)
    @rule(pick=picks)
    def ask_the_limit(self, pick):
        task_id, leases, token = self.pick_leased(pick)
        has_room = self.admitted in (None, (leases, token))
        admission = limits.admit(leases, token, task_id, Stamp(turn=1), ONE_AT_A_TIME)
        assert admission is (Admission.STARTED if has_room else Admission.WAITS)
        if has_room:
            self.admitted = leases, token
        else:
            self.end_lease(task_id, "delayed")
            self.waiting.add(task_id)

    @precondition(lambda self: self.admitted)
    @rule()
    def release_the_limit(self):
        limits.release(*self.admitted, ONE_AT_A_TIME)
        self.admitted = None
        woken = self.waiting & {task_id for task_id, state, _ in self.stored() if state == "ready"}
        assert len(woken) == min(len(self.waiting), 1)
        self.waiting -= woken
        self.states |= dict.fromkeys(woken, "ready")

    @rule(queue=st.sampled_from(QUEUES))
    def purge(self, queue):
        pending = self.ids_in("ready") + self.ids_in("delayed")
        purged = [task_id for task_id in pending if self.lanes[task_id].queue == queue]
        assert bindings.purge(self.server, queue) == len(purged)
        self.states |= dict.fromkeys(purged, "gone")
        self.waiting -= set(purged)

    def stored(self):
        server, keys, found = self.server, self.server.keys, []
        for lane in LANES:
            found += [("ready", raw) for raw in server.call("LRANGE", keys.ready(lane), 0, -1)]
            found += [("delayed", item.message) for item in delays.read_delayed(server, [lane])]
            assert server.call("HLEN", keys.parked(lane)) == delays.count_delayed(server, lane)
        for holder in self.holders:
            found += [((holder, token), holder.leases.message(token)) for token in holder.leases.tokens()]
        for box in dead_letters.boxes(server):
            letters = dead_letters.read_letters(server, box)
            found += [("dead", dead_letters.read_message(server, box, letter.id)) for letter in letters]
        return [(summarize(raw).task_id, state, raw) for state, raw in found]

    @invariant()
    def each_message_is_whole_and_in_one_state(self):
        stored = self.stored()
        expected = {task_id: state for task_id, state in self.states.items() if state != "gone"}
        assert len(stored) == len(expected)
        assert {task_id: state for task_id, state, _ in stored} == expected
        for task_id, _, raw in stored:
            assert json.loads(raw).items() >= self.sent[task_id].items()

    @invariant()
    def every_lane_with_delayed_messages_will_be_looked_at(self):
        assert set(delays.waiting_lanes(self.server)) == {self.lanes[item] for item in self.ids_in("delayed")}


def test_no_message_is_lost_or_in_two_states(server):
    budget = settings(max_examples=120, stateful_step_count=50)
    run_state_machine_as_test(lambda: Broker(server), settings=budget)
