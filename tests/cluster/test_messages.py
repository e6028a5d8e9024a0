from bridge.steps import Policy
from trainers.cluster.messages import Weights, policy_update


class Bare(Policy):
    def act(self, steps): ...


class Counting(Bare):
    version = 0


class Learning(Counting):
    def weights(self):
        return {}

    def load_weights(self, weights): ...


def test_a_policy_needs_only_the_members_that_it_has_a_use_for():
    policies = [Bare(), Counting(), Learning()]
    assert [type(policy_update(each, None)) for each in policies] == [bytes] * 3
    policies[1].version = policies[2].version = 1
    assert [type(policy_update(each, 0)) for each in policies] == [type(None), bytes, Weights]
