"""SOCOM's encoders, augmentations, losses and training. These import torch."""
