"""Pretrained models from the hub, in the standard cache."""

import pytest
from huggingface_hub import snapshot_download


def require_model(name):
    """The model's folder. Skips the test where the hub does not serve it."""
    try:
        return snapshot_download(
            name, allow_patterns=["*.json", "model.safetensors"], ignore_patterns=["*/*"]
        )
    except Exception as error:  # the hub's client has no common base for network and access errors
        pytest.skip(f"{name} cannot be downloaded: {error}")
