"""What algorithms share: returns, schedules, target networks and the like."""

from trainers.learning.anchor import Anchor
from trainers.learning.group import SUMMARY_SIZE, Group, Member, Roster
from trainers.learning.metrics import Losses, mean_losses, q_metrics
from trainers.learning.replay_traces import ReplayTraces
from trainers.learning.return_statistics import ReturnStatistics
from trainers.learning.returns import gae, n_step_rewards, standardized
from trainers.learning.schedules import ReplaySignals, UpdateSchedule, scheduled
from trainers.learning.successes import Successes
from trainers.learning.targets import Target
from trainers.learning.teacher import Advice, Teacher, fit_clone
from trainers.learning.turns import Turns

__all__ = [
    "SUMMARY_SIZE",
    "Advice",
    "Anchor",
    "Group",
    "Losses",
    "Member",
    "ReplaySignals",
    "ReplayTraces",
    "ReturnStatistics",
    "Roster",
    "Successes",
    "Target",
    "Teacher",
    "Turns",
    "UpdateSchedule",
    "fit_clone",
    "gae",
    "mean_losses",
    "n_step_rewards",
    "q_metrics",
    "scheduled",
    "standardized",
]
