"""The code of `docs/python.md`, as it was released."""
# ruff: noqa: E402

import gymnasium as gym

import rollforge

folder = rollforge.fit("ppo/cartpole", {"run.total_steps": 2e4, "model.learning_rate": 2e-3})
policy = rollforge.load_policy(folder / "checkpoints" / "best.ckpt")

env = gym.make("CartPole-v1")
observation, _ = env.reset(seed=0)
policy.reset()
total, reward, done = 0.0, 0.0, False
while not done:
    observation, reward, terminated, truncated, _ = env.step(policy.act(observation, reward))
    total, done = total + reward, terminated or truncated

from lightning.pytorch import Callback


class CountChunks(Callback):
    chunks = 0

    def on_chunk(self, algorithm, chunk):
        self.chunks += 1


def make_env():
    return gym.make("CartPole-v1", max_episode_steps=200)


objects = {"data.env_id": make_env, "trainer.callbacks+": CountChunks()}
folder = rollforge.fit("ppo/cartpole", objects | {"run.total_steps": 1024})

last = folder / "checkpoints" / "last.ckpt"
rollforge.fit(overrides=objects | {"ckpt_path": last, "run.total_steps": 2048})
policy = rollforge.load_policy(last, overrides={"data.env_id": make_env})

import lightning

lightning.seed_everything(1)
model = rollforge.PPO(learning_rate=1e-3, batch_size=256, compile=False)
data = rollforge.RolloutDataModule("CartPole-v1", num_envs=8, chunk_steps=256)
lightning.Trainer(max_steps=8, accelerator="cpu").fit(model, data)
print(model.evaluate(episodes=5))
