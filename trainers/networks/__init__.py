"""Plain torch modules, which every algorithm builds on."""

from trainers.networks.actor import Actor
from trainers.networks.board import BoardBody, MoveHead
from trainers.networks.body import Body
from trainers.networks.critics import Critic, QNetworks
from trainers.networks.distributions import MASKED, ActionDistribution, one_hot
from trainers.networks.encoders.encoder import Encoder, encoder_cost
from trainers.networks.encoders.group import SelfAttention, embedding
from trainers.networks.encoders.vector import Normalizer, update_normalizers
from trainers.networks.layers import linear, mlp, value_head
from trainers.networks.tensors import as_tensor, join

__all__ = [
    "MASKED",
    "ActionDistribution",
    "Actor",
    "BoardBody",
    "Body",
    "Critic",
    "Encoder",
    "MoveHead",
    "Normalizer",
    "QNetworks",
    "SelfAttention",
    "as_tensor",
    "embedding",
    "encoder_cost",
    "join",
    "linear",
    "mlp",
    "one_hot",
    "update_normalizers",
    "value_head",
]
