"""Plain torch modules, which every algorithm builds on."""

from trainers.networks.actor import Actor as Actor
from trainers.networks.board import BoardBody as BoardBody
from trainers.networks.board import MoveHead as MoveHead
from trainers.networks.body import Body as Body
from trainers.networks.critics import Critic as Critic
from trainers.networks.critics import QNetworks as QNetworks
from trainers.networks.distributions import MASKED as MASKED
from trainers.networks.distributions import ActionDistribution as ActionDistribution
from trainers.networks.distributions import greedy as greedy
from trainers.networks.distributions import one_hot as one_hot
from trainers.networks.encoders.encoder import Encoder as Encoder
from trainers.networks.encoders.encoder import encoder_cost as encoder_cost
from trainers.networks.encoders.group import SelfAttention as SelfAttention
from trainers.networks.encoders.group import embedding as embedding
from trainers.networks.encoders.vector import Normalizer as Normalizer
from trainers.networks.encoders.vector import update_normalizers as update_normalizers
from trainers.networks.layers import linear as linear
from trainers.networks.layers import mlp as mlp
from trainers.networks.layers import value_head as value_head
from trainers.networks.tensors import as_tensor as as_tensor
from trainers.networks.tensors import join as join
