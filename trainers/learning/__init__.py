"""What algorithms share: returns, schedules, target networks and the like."""

from trainers.learning.group import Group as Group
from trainers.learning.group import Member as Member
from trainers.learning.group import with_mates as with_mates
from trainers.learning.metrics import Losses as Losses
from trainers.learning.metrics import mean_losses as mean_losses
from trainers.learning.metrics import q_metrics as q_metrics
from trainers.learning.replay_traces import ReplayTraces as ReplayTraces
from trainers.learning.return_statistics import USUAL_RETURN as USUAL_RETURN
from trainers.learning.return_statistics import ReturnStatistics as ReturnStatistics
from trainers.learning.returns import gae as gae
from trainers.learning.returns import n_step_rewards as n_step_rewards
from trainers.learning.returns import standardized as standardized
from trainers.learning.schedules import ReplaySignals as ReplaySignals
from trainers.learning.schedules import UpdateSchedule as UpdateSchedule
from trainers.learning.schedules import scheduled as scheduled
from trainers.learning.schedules import third_left as third_left
from trainers.learning.successes import Successes as Successes
from trainers.learning.targets import Target as Target
from trainers.learning.teacher import Advice as Advice
from trainers.learning.teacher import Anchor as Anchor
from trainers.learning.teacher import Teacher as Teacher
from trainers.learning.turns import Turns as Turns
