"""Every algorithm with every callback: each pair trains, or is refused at start-up with the reason."""

import pytest
from running import TINY, fit, metrics

import rollforge

SMALL_MODEL = {"members": 2, "elites": 1, "hidden_sizes": [8], "max_epochs": 1, "horizons": [1, 1]}
CURIOUS = {"reward_weight": 0.1, "updates_per_step": 0.05, "batch_size": 4}
NOISY = {
    "source": "noise",
    "episodes": 2,
    "noise_levels": [0, 1],
    "demonstrator": {"run": {"total_steps": 10}},
}
CALLBACKS = {
    "world model": ("EnsembleWorldModel", SMALL_MODEL, "world_model/loss"),
    "imagination": ("EnsembleWorldModel", SMALL_MODEL | {"imagination": {"rollouts": 9}}, "world_model/loss"),
    "reward": (
        "RankedReward",
        {"demonstrations": NOISY, "pairs": 64, "pairs_per_step": 1, "snippet_lengths": [2, 4]},
        "reward_model/loss",
    ),
    "teacher": (
        "RankedReward",
        {"teacher": "TrueReturnTeacher", "queries": {"per_round": 3, "every": 30, "updates_per_label": 1}},
        "reward_model/label_loss",
    ),
    "rnd": ("RND", CURIOUS, "rnd/loss"),
    "episodic": ("EpisodicNovelty", CURIOUS, "episodic/inverse_loss"),
    "coverage": ("Coverage", {}, None),
    "atari": ("AtariProtocol", {}, "eval_return"),
}
SHORT = "--data.env_kwargs.max_episode_steps 10"
DDPG = f"{TINY['her']} --data ReplayDataModule --data.env_id Pendulum-v1 --data.warmup_steps 20"
ALGORITHMS = {
    "PPO": f"{TINY['ppo']} --data.env_id CartPole-v1",
    "ElegantPPO": TINY["ppo_h"],
    "SAC": f"{TINY['sac']} --model.n_step 2",
    "XQC": TINY["xqc"],
    "MBSAC": f"{TINY['sac']} --model MBSAC",
    "DDPG": DDPG,
    "DDPG with hindsight": TINY["her"],
    "R2D2": TINY["r2d2"],
    "NGU": TINY["ngu"],
    "DQN": TINY["dqn"],
    "IQL": TINY["iql"],
    "PointNetPretraining": TINY["pointnet"],
    "BehaviorCloning": TINY["bc"],
}
CONTINUOUS = {"episodic": "needs discrete actions"}
NO_REPLAY = dict.fromkeys(["world model", "imagination"], "needs a replay of transitions")
REFUSED = {
    "PPO": NO_REPLAY,
    "ElegantPPO": NO_REPLAY | CONTINUOUS,
    "R2D2": NO_REPLAY,
    "NGU": NO_REPLAY,
    "DQN": dict.fromkeys(NO_REPLAY, "needs continuous actions"),
    "IQL": NO_REPLAY | dict.fromkeys(["rnd", "episodic", "coverage"], "needs fresh experience"),
    "DDPG with hindsight": CONTINUOUS | dict.fromkeys(NO_REPLAY, "cannot learn from hindsight"),
    "PointNetPretraining": dict.fromkeys(CALLBACKS.keys() - {"coverage"}, "does not apply to pre-training"),
    "BehaviorCloning": dict.fromkeys(CALLBACKS.keys() - {"coverage"}, "does not apply to behaviour cloning"),
}


def test_the_table_has_every_public_algorithm_and_callback():
    classes = {name: getattr(rollforge, name) for name in rollforge._CLASSES}
    assert {k for k, v in classes.items() if hasattr(v, "learn") and hasattr(v, "act")} - {"Algorithm"} <= {
        *ALGORITHMS
    }
    assert {k for k, v in classes.items() if hasattr(v, "state_key")} == {
        each[0] for each in CALLBACKS.values()
    }


@pytest.mark.parametrize("callback", CALLBACKS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_pair_trains_or_is_refused_at_start_up(tmp_path, refusal, algorithm, callback):
    name, settings, metric = CALLBACKS[callback]
    if algorithm == "NGU":
        settings = {key: value for key, value in settings.items() if key != "reward_weight"}
    chosen = [{"class_path": f"rollforge.{name}", "init_args": settings}]
    if algorithm == "MBSAC" and name != "EnsembleWorldModel":
        chosen.append({"class_path": "rollforge.EnsembleWorldModel", "init_args": SMALL_MODEL})
    flags = [
        ALGORITHMS[algorithm],
        SHORT,
        "--run.total_steps 70 --run.eval_every null --trainer.callbacks",
        chosen,
    ]
    reason = ({"coverage": "reports rooms"} | REFUSED.get(algorithm, CONTINUOUS)).get(callback)
    if reason:
        assert reason in refusal("fit", *flags)
    else:
        fit(tmp_path, *flags)
        logged = {name for row in metrics(tmp_path) for name in row}
        assert metric in logged and any(name.startswith("loss/") for name in logged)
