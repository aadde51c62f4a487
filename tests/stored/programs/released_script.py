"""A script on the released Python API. It prints what it finds, as JSON."""

import json

import gymnasium as gym
import lightning

import rollforge


def main():
    settings = {"run.total_steps": 2048, "run.dir": "script", "model.compile": False, "model.epochs": 2}
    folder = rollforge.fit("ppo/cartpole", settings | {"run.eval_episodes": 2})
    last = folder / "checkpoints" / "last.ckpt"
    rollforge.fit(overrides={"ckpt_path": last, "run.total_steps": 4096})
    policy = rollforge.load_policy(last, trust=())
    policy.reset()
    observation, _ = gym.make("CartPole-v1").reset(seed=0)
    try:
        rollforge.fit(config="ppo/cartpole", overrides={"model.gama": 0.9})
    except rollforge.RollforgeError as error:
        refused = "gamma" in str(error)

    lightning.seed_everything(1)
    model = rollforge.SAC(1e-3, None, "linear", 16, hidden_sizes=(8,), compile=False)
    model.total_steps = 100
    data = rollforge.ReplayDataModule("Pendulum-v1", 1, 10, 1000, 20)
    lightning.Trainer(max_steps=5, accelerator="cpu", logger=False, enable_progress_bar=False).fit(
        model, data
    )
    found = {
        "steps": json.loads((folder / "summary.json").read_text())["env_steps"],
        "action": int(policy.act(observation, reward=0.0)),
        "refused": refused,
        "plain_steps": data.env_steps,
        "plain_return": model.evaluate(episodes=1)["eval_return"],
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
