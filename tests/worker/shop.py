"""The tasks that the tests of leases, crashes and outages share."""

SHORT_LEASE = {"broker_transport_options": {"lease_seconds": 1}}

SHOP = """
import ctypes

def work(name, gate):
    record("started", name)
    record("pids", os.getpid())
    if gate:
        hold(gate)
    record("finished", name)
    return name

@app.task
def early(name, gate=None):
    return work(name, gate)

@app.task(acks_late=True)
def late(name, gate=None):
    return work(name, gate)

@app.task(acks_late=True)
def hog(name, seconds):
    record("started", name)
    # Sleeps in C without releasing the interpreter, so no thread or timer of this process runs.
    ctypes.PyDLL(None).sleep(seconds)
    record("finished", name)

@app.task(bind=True, acks_late=True)
def again(self, name, countdown, gate=None):
    record("started", f"{name} {self.request.retries}")
    if not self.request.retries:
        if gate:
            hold(gate)
        raise self.retry(countdown=countdown)
    record("finished", name)

@app.task(acks_late=True)
def poison(victim):
    record("poisoned")
    os.kill(os.getpid(), signal.SIGKILL) if victim == "process" else os.killpg(0, signal.SIGKILL)

@app.task
def fail():
    raise ValueError("no such card")

@app.task
def collect(results):
    record("collected", results)

@app.task
def errback(request, error, traceback):
    record("errback", type(error).__name__)
"""
