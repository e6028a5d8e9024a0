"""Acting with an actor, and exploring."""

from trainers.policy.actor_policy import ActorPolicy as ActorPolicy
from trainers.policy.exploration import NoisyPolicy as NoisyPolicy
from trainers.policy.exploration import WarmUpPolicy as WarmUpPolicy
