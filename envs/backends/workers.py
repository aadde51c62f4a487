"""Any back end, in worker processes that each hold a chunk of the envs."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, cast

import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from rollforge.envs.backends.global_rng import seed_globals
from rollforge.envs.base import Array, EnvError, MaskSource, Step, VectorEnv
from rollforge.envs.info import joined

Maker = Callable[[int], VectorEnv]
"""Makes a number of envs in the calling process."""

_GRACE_SECONDS = 5


def _report_hang(*_: Any) -> None:
    raise TimeoutError("the env hangs here")


def _follow_parent() -> None:
    """An env that hangs must not outlive a trainer that was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


def _failure(error: Exception) -> str:
    return str(error) if isinstance(error, EnvError) else traceback.format_exc()


def _answer(envs: VectorEnv, method: str, arguments: tuple[Any, ...]) -> tuple[Any, str | None]:
    """Return a call's result or its failure. Envs that failed stay open, since the trainer saves them."""
    try:
        if method == "reset":  # for an env whose trial did not show that it draws from them
            seed_globals(*arguments)
        return getattr(envs, method)(*arguments), None
    except Exception as error:
        return None, _failure(error)


def _serve(pipe: Connection, make: Callable[[], Maker], first: int, num_envs: int) -> None:
    # Signals often reach the whole process group. The trainer still needs us for its last
    # checkpoint, and the closed pipe tells us when it has gone.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if hasattr(signal, "SIGUSR1"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGUSR1, _report_hang)
    threading.Thread(target=_follow_parent, daemon=True).start()
    try:
        seed_globals(first)
        with contextlib.closing(make()(num_envs)) as envs:
            envs.first_index = first
            pipe.send((envs.spec, None))
            while True:
                try:
                    method, arguments = pipe.recv()
                except (EOFError, ConnectionError):
                    return
                pipe.send(_answer(envs, method, arguments))
    except Exception as error:
        with contextlib.suppress(ConnectionError):
            pipe.send((None, _failure(error)))


class WorkerEnvs(VectorEnv):
    """Gives the same results as the envs would in this process, for envs whose steps repay a message each."""

    def __init__(
        self, make: Maker, num_envs: int, num_workers: int, kind: str, timeout: float | None
    ) -> None:
        self.num_envs = num_envs
        self._timeout = timeout
        chunks = np.array_split(np.arange(num_envs), min(num_workers, num_envs))
        self._chunks = [slice(int(chunk[0]), int(chunk[-1]) + 1) for chunk in chunks]
        self.backend = f"{kind}, in {len(chunks)} worker processes"
        context = multiprocessing.get_context("spawn")  # forking a process with threads can deadlock
        sendable = CloudpickleWrapper(cast(Any, lambda: make))  # for envs defined in a script or notebook
        self._pipes = []
        self._processes = []
        for chunk in chunks:
            ours, theirs = context.Pipe()
            arguments = (theirs, sendable, int(chunk[0]), len(chunk))
            process = context.Process(target=_serve, args=arguments, daemon=True)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)
        try:
            self.spec = self._receive(timeout and timeout + 60)[0]  # with time for imports
        except EnvError:
            self.close()
            raise

    @property
    def opened_here(self) -> int:
        return 0

    def _hung(self, index: int) -> EnvError:
        pipe, pid, where = self._pipes[index], self._processes[index].pid, ""
        if pid and hasattr(signal, "SIGUSR1"):
            with contextlib.suppress(EOFError, OSError):
                os.kill(pid, signal.SIGUSR1)
                where = (pipe.recv()[1] or "") if pipe.poll(_GRACE_SECONDS) else ""
        self.close()
        return EnvError(
            f"env worker {index} gave no answer in {self._timeout:g} s (data.worker_timeout)\n{where}"
        )

    def _receive(self, timeout: float | None) -> list[Any]:
        results = []
        failures = []
        for index, pipe in enumerate(self._pipes):
            try:
                if timeout and not pipe.poll(timeout):
                    raise self._hung(index)
                result, failure = pipe.recv()
            except (EOFError, ConnectionError):
                self.close()
                code = self._processes[index].exitcode
                raise EnvError(f"env worker {index} died with exit code {code}") from None
            if failure:
                failures.append(f"env worker {index} failed: {failure}")
            results.append(result)
        if failures:
            raise EnvError(failures[0])
        return results

    def _call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        if self._pipes[0].closed:
            raise EnvError("the env workers have ended")
        for pipe, own in zip(self._pipes, arguments, strict=True):
            with contextlib.suppress(ConnectionError):  # `_receive` reports a dead worker
                pipe.send((method, own))
        replays_episodes = method == "load_state_dict"
        return self._receive(None if replays_episodes else self._timeout)

    def reset(self, seed: int) -> Array:
        return np.concatenate(self._call("reset", [(seed + chunk.start,) for chunk in self._chunks]))

    def step(self, action: Array) -> Step:
        steps: list[Step] = self._call("step", [(action[chunk],) for chunk in self._chunks])
        sizes, fields = [len(step.reward) for step in steps], list[Any]()
        for parts in zip(*steps, strict=True):
            if isinstance(parts[0], dict):
                fields.append(joined(parts, sizes))
            else:
                fields.append(None if parts[0] is None else np.concatenate(parts))
        return Step._make(fields)

    def action_masks(self, source: MaskSource) -> Array:
        return np.concatenate(self._call("action_masks", [(source,)] * len(self._chunks)))

    def state_dict(self) -> list[dict[str, Any]]:
        return [env for chunk in self._call("state_dict", [()] * len(self._chunks)) for env in chunk]

    def load_state_dict(self, state: list[dict[str, Any]]) -> bool:
        fits = len(state) == self.num_envs  # a back end still takes what it can from a state of another size
        shares = [state[chunk] if fits else state * (self.num_envs + 1) for chunk in self._chunks]
        return all(self._call("load_state_dict", [(share,) for share in shares]))

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        for process in self._processes:
            process.join(timeout=_GRACE_SECONDS)
            process.kill()
            process.join()
