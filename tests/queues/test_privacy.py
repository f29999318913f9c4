from beatqueue import Queues


def test_an_argument_is_masked_by_the_name_of_its_parameter(project, valkey):
    shop = project.define("@app.task\ndef login(user, password): raise ValueError")
    result = shop.login.delay("ann", "hunter2")
    with Queues(shop.app) as queues:
        assert "hunter2" not in repr(queues.find(result.id))
        project.worker()
        project.wait_for_dead()
        assert [letter.args for letter in queues.dead()] == ["('ann', ***)"]
