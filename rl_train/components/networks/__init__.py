"""Function approximators. An architecture is a setting; it builds networks for an agent."""

from rl_train.components.networks.base import Architecture, Network
from rl_train.components.networks.convolutional import CNN
from rl_train.components.networks.dense import MLP
from rl_train.components.networks.keras_network import KerasNetwork
from rl_train.components.networks.recurrent import GRU
from rl_train.components.networks.tf_agents_network import TFAgentsNetwork

__all__ = ["CNN", "GRU", "MLP", "Architecture", "KerasNetwork", "Network", "TFAgentsNetwork"]
