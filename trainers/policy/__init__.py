"""Acting with an actor, and exploring."""

from trainers.policy.actor_policy import ActorPolicy
from trainers.policy.exploration import NoisyPolicy, WarmUpPolicy

__all__ = ["ActorPolicy", "NoisyPolicy", "WarmUpPolicy"]
