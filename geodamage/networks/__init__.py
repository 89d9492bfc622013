"""Architectures, the model file and the device runtime. Importing this does not import torch."""

from .card import Card
from .modelfile import Model, bundled_models, load_model

__all__ = ["Card", "Model", "bundled_models", "load_model"]
