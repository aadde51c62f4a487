"""A legged robot's whole controller, as an export's graph computes it. `B` is the batch."""

from collections.abc import Callable
from typing import Any

from rollforge.common.errors import require
from rollforge.envs.factories.around_policy import Arrays
from rollforge.envs.tasks.legged import gait
from rollforge.envs.tasks.legged.gait import Footing, Mirror, Prior


class WholeController:
    """See `AroundPolicy`. It adds the histories, the stopping of the clock, the mirror and the prior.

    What it remembers is in further inputs, which start at zeros and come back as the outputs `next_NAME`.
    """

    def __init__(self, controller: dict[str, Any]) -> None:
        self._gait, self._layout = controller["gait"], controller["inputs"]
        inputs = {
            name: [{"name": x["name"], "size": x["size"] // x.get("history", 1)} for x in terms]
            for name, terms in self._layout.items()
        }
        self.controller = {key: x for key, x in controller.items() if key != "gait"} | {"inputs": inputs}
        self._sizes = {x["name"]: x["size"] for terms in inputs.values() for x in terms}
        self._histories = {x["name"]: x["size"] for xs in self._layout.values() for x in xs if "history" in x}
        missing = {
            "clock",
            "velocity_command",
            "gravity",
            *(["height_scan"] if self._gait.get("footing") else []),
        }
        missing -= self._sizes.keys()
        require(not missing, f"the export needs {', '.join(sorted(missing))} among the actor's inputs")
        self.sizes = {name: sum(x["size"] for x in terms) for name, terms in inputs.items()}
        if self._gait["closing_steps"]:
            self.sizes["gait_state"] = 2
        if self._histories:
            self.sizes["history"] = 1 + sum(self._histories.values())

    def __call__(self, xp: Any, policy: Callable[[Arrays], Arrays], inputs: Arrays) -> Arrays:
        inputs = dict(inputs)
        readings: Arrays = {}
        states: Arrays = {}
        for name, terms in self.controller["inputs"].items():
            parts = xp.split(inputs[name], [x["size"] for x in terms], 1)
            readings |= {x["name"]: part for x, part in zip(terms, parts, strict=True)}
        if self._gait["closing_steps"]:
            states["next_gait_state"] = self._stop_clock(xp, readings, inputs.pop("gait_state"))
        clock, prior_action = readings["clock"], self._prior_action(xp, readings)
        mirrors = {name: Mirror(*map(xp.tensor, x)) for name, x in self._gait["mirrors"].items()}
        if mirrors:
            readings = {name: mirrors[name].in_second_half(xp, clock, x) for name, x in readings.items()}
        if self._histories:
            states["next_history"] = self._add_histories(xp, readings, inputs.pop("history"))
        for name, terms in self._layout.items():
            inputs[name] = xp.concat([readings[x["name"]] for x in terms], 1)
        outputs = policy(inputs)
        if mirrors:
            outputs["action"] = mirrors["last_action"].in_second_half(xp, clock, outputs["action"])
        return outputs | {"action": outputs["action"] + prior_action} | states

    def _prior_action(self, xp: Any, readings: Arrays) -> Any:
        if not self._gait["prior"]:
            return 0.0
        prior = Prior(*map(xp.tensor, self._gait["prior"]))
        clock, command = readings["clock"], readings["velocity_command"]
        action = prior.action(xp, clock, command)
        if self._gait.get("footing"):
            footing = Footing(*map(xp.tensor, self._gait["footing"]))
            action = action + footing.action(xp, prior.sweep(xp, clock), command, readings["height_scan"])
        return action

    def _stop_clock(self, xp: Any, readings: Arrays, state: Any) -> Any:
        """The state is the steps that are left and the stride's half, [B, 2]."""
        half, command = gait.is_second_half(readings["clock"]), readings["velocity_command"]
        has_stepped = half ^ (state[:, 1] > 0)
        closing_steps = self._gait["closing_steps"]
        left = gait.steps_left(xp, state[:, 0], closing_steps, has_stepped, command, readings["gravity"])
        readings["clock"] = readings["clock"] * (left[:, None] > 0)
        return xp.stack([left, 1.0 * half], 1)

    def _add_histories(self, xp: Any, readings: Arrays, state: Any) -> Any:
        """The state is 1 once the robot has started, and then each term's latest values."""
        has_started, *before = xp.split(state, [1, *self._histories.values()], 1)
        for name, past in zip(self._histories, before, strict=True):
            now, size = readings[name], self._sizes[name]
            first = xp.concat([now] * (past.shape[1] // size), 1)
            readings[name] = xp.where(has_started > 0, xp.concat([past[:, size:], now], 1), first)
        return xp.concat([xp.ones_like(has_started), *(readings[name] for name in self._histories)], 1)
