"""From the three layouts of replays in formats 1 to 3 to the one ring of steps."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

Stored = dict[str, Any]


def to_one_ring(stored: Stored) -> None:
    if (old := stored["replay"].get("data")) is None:
        return
    spec = stored["rollforge"].get("spec", {})
    if "episodes" in old:
        new = _from_episodes(old, spec)
    elif "slots" in old:
        new = _from_sequences(old, spec)
    else:
        new = _from_transitions(old)
    stored["replay"] = stored["replay"] | {"data": new | {"stored": old["stored"]}}


def _groups(spec: Stored) -> list[Stored]:
    """Format 1 has no groups: an observation is one image, or one vector."""
    dtype = "uint8" if spec["image_shape"] else "float32"
    whole = {"name": "observation", "shape": [spec["observation_size"]], "dtype": dtype}
    return list(spec.get("groups") or [whole])


def _from_episodes(old: Stored, spec: Stored) -> Stored:
    """Hindsight keeps its layout. Format 1 has pixels as floats, and does not say why an episode ended."""
    episodes = dict(old["episodes"])
    pixels = sum(math.prod(group["shape"]) for group in _groups(spec) if group["dtype"] == "uint8")
    if "pixels" not in episodes and 0 < pixels < spec["observation_size"]:
        episodes["observation"], images = episodes["observation"].tensor_split([-pixels], dim=-1)
        episodes["pixels"] = images.to(torch.uint8)
    never = torch.zeros_like(episodes["length"], dtype=torch.bool)
    return {"ended_otherwise": never} | old | {"episodes": episodes}


def _from_transitions(old: Stored) -> Stored:
    """The rows stay in their slots. They were linked only for n-step targets, and only onward."""
    if not old["rows"]:
        return {"count": 0}
    rows = {name: values for name, values in old["rows"].items() if values.numel()}
    size, cursor = len(rows["reward"]), old["cursor"]
    count = size if cursor == size else size + cursor
    onward = rows.pop("onward", torch.zeros(size, dtype=torch.int32))
    back, linked = torch.zeros_like(onward), onward.nonzero()[:, 0]
    back[(linked + onward[linked]) % size] = onward[linked]
    envs, steps = old.get("last_chunk", (0, 0))
    new = {
        "rows": rows,
        "notes": {"back": back, "onward": onward},
        "count": count,
        "unfinished": [count - 1 - steps * (envs - 1 - env) for env in range(envs)],
    }
    if "frames" in old:
        names = {"frames": "frames", "count": "frame_count", "latest": "latest_frames", "chunks": "chunks"}
        new["images"] = {name: old[earlier] for name, earlier in names.items()}
    return new


class _State(NamedTuple):
    """An observation in the old rings of sequences."""

    slot: int
    frames: list[int]
    """The new numbers of its stack's frames. Some are missing if the ring had overwritten them."""
    arrived_by: int
    """The new number of the step that led to it, or -1."""


def _steps_of(time: list[int], heads: list[int], stack: int) -> tuple[list[_State], list[list[_State]]]:
    """Return all observations, oldest first, and each step as the pair of observations around it."""
    envs, depth = len(heads), len(time) // len(heads)
    states: list[_State] = []
    steps: list[list[_State]] = []
    latest = [_State(-1, [], -1)] * envs
    for age in reversed(range(depth)):
        for env in (env for env in range(envs) if heads[env] >= age):
            slot, before = (heads[env] - age) % depth * envs + env, latest[env]
            if not time[slot]:
                latest[env] = _State(slot, [len(states)] * stack, -1)
            else:
                whole = len(before.frames) == stack
                latest[env] = _State(
                    slot, [*before.frames, len(states)][-stack:], len(steps) if whole else -1
                )
                if whole:
                    steps.append([before, latest[env]])
            states.append(latest[env])
    return states, steps


def _from_sequences(old: Stored, spec: Stored) -> Stored:
    """Each env had a ring, whose slots held an observation's newest frame and the step taken from it."""
    if "frame" not in old["slots"] or max(old["head"]) < 0:
        return {"count": 0, "highest": old["highest"], "state_ages": [], "states": torch.zeros(0)}
    slots = {name: values.flatten(0, 1) for name, values in old["slots"].items() if name != "steps"}
    parts = [slots.pop(name) for name in ("frame", "pixels") if name in slots]
    stack = spec["observation_size"] // sum(part.shape[1] for part in parts)
    states, steps = _steps_of(slots["time"].tolist(), old["head"], stack)
    sides = torch.tensor([[state.slot for state in step] for step in steps])
    rows = {name: values[sides[:, 0]] for name, values in slots.items()}

    numbers, time = torch.arange(len(steps)), rows.pop("time")
    previous = torch.tensor([before.arrived_by for before, _ in steps])
    back, onward = (numbers - previous) * (time > 0), torch.zeros_like(numbers)
    onward[previous[previous >= 0]] = back[previous >= 0]
    notes = {"back": back.int(), "onward": onward.int(), "time": time.int(), "priority": rows.pop("mass")}
    number_in = {before.slot: number for number, (before, _) in enumerate(steps)}
    hidden = sorted((number_in[x], index) for index, x in enumerate(old["state_slots"]) if x in number_in)
    newest = states[-len(old["head"]) :]
    new = {
        "rows": rows,
        "notes": notes,
        "count": len(steps),
        "unfinished": [state.arrived_by for state in newest],
        "highest": old["highest"],
        "state_ages": [len(steps) - number for number, _ in hidden],
        "states": old["states"][[index for _, index in hidden]],
    }

    vectors, images = _split_groups(parts, spec, stack)
    if vectors:
        rows["observation"], rows["next_observation"] = (torch.cat(vectors, dim=1)[x] for x in sides.T)
    if images:
        rows["frames"] = torch.tensor([[state.frames for state in step] for step in steps])
        oldest = rows["frames"][:, 0, 0].flip(0).cummin(0).values.flip(0)  # of each step and all later ones
        frame, size = oldest.unique_consecutive(return_counts=True)
        order = torch.tensor([state.slot for state in states])
        new["images"] = {
            "frames": {name: frames[order] for name, frames in images.items()},
            "count": len(states),
            "latest": torch.tensor([state.frames for state in newest]),
            "chunks": torch.stack([size, frame], dim=1),
        }
    return new


def _split_groups(parts: list[Tensor], spec: Stored, stack: int) -> tuple[list[Tensor], dict[str, Tensor]]:
    """Cut frames, whose bytes may be a second part, into the groups that are vectors and the images."""
    vectors, images, start = [], {}, 0
    for group in _groups(spec):
        if start == parts[0].shape[1]:
            parts, start = parts[1:], 0
        end = start + math.prod(group["shape"]) // stack
        values, start = parts[0][:, start:end], end
        if group["dtype"] == "uint8" or group.get("image"):
            images[group["name"]] = values.to(getattr(torch, group["dtype"]))
        else:
            vectors.append(values)
    return vectors, images
