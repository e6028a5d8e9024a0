"""Where experience waits to be learnt from. A buffer stores and samples, and nothing else."""

from trainers.buffers.replay.budget import replay_need as replay_need
from trainers.buffers.replay.buffer import ReplayBuffer as ReplayBuffer
from trainers.buffers.replay.buffer import replay_of as replay_of
from trainers.buffers.replay.sample import Batch as Batch
from trainers.buffers.replay.sample import Rows as Rows
from trainers.buffers.replay.sample import Sample as Sample
from trainers.buffers.replay.table import Layout as Layout
from trainers.buffers.replay.table import Table as Table
from trainers.buffers.rollout import Indices as Indices
from trainers.buffers.rollout import Minibatch as Minibatch
from trainers.buffers.rollout import Rollout as Rollout
from trainers.buffers.rollout import RolloutBuffer as RolloutBuffer
from trainers.buffers.rollout import rollout_need as rollout_need
from trainers.buffers.shuffle_buffer import ShuffleBuffer as ShuffleBuffer
from trainers.buffers.shuffle_buffer import Windows as Windows
from trainers.buffers.shuffle_buffer import shuffle_need as shuffle_need
from trainers.buffers.transitions import Transitions as Transitions
from trainers.buffers.transitions import observations_in as observations_in
