"""The random generators that a run may draw from, as state that a checkpoint can hold."""

import random
from typing import Any

import numpy as np
import torch


def generator_states(own: torch.Generator, device: torch.device) -> dict[str, Any]:
    """Return the state of an algorithm's own generator, and of the global ones that users' code may use."""
    numpy_state: dict[str, Any] = dict(np.random.get_state(legacy=False))
    numpy_state["state"] = {**numpy_state["state"], "key": numpy_state["state"]["key"].tolist()}
    states = {
        "own": own.get_state(),
        "torch": torch.get_rng_state(),
        "numpy": numpy_state,
        "python": random.getstate(),
    }
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def restore_generators(states: dict[str, Any], own: torch.Generator, device: torch.device) -> None:
    own.set_state(states["own"].clone())
    torch.set_rng_state(states["torch"].clone())
    np.random.set_state(states["numpy"])
    random.setstate(states["python"])
    if device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type].clone(), device)
