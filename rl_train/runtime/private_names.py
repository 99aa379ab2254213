"""Classes that TensorFlow has, but does not export."""

from tensorflow.lite.python.convert_phase import ConverterError

# This is the class that `tf_agents.specs` exports. Importing TF-Agents for it costs over a second.
from tensorflow.python.framework.tensor import BoundedTensorSpec

__all__ = ["BoundedTensorSpec", "ConverterError"]
