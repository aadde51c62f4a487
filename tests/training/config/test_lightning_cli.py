import os

import torch
from running import config

import rollforge
from rollforge.training.config.trust import Gate


def test_whatever_a_constructor_raises_is_reported(tmp_path, refusal):
    (tmp_path / "picky.py").write_text(
        "from lightning.pytorch.loggers import CSVLogger\n"
        "class Picky(CSVLogger):\n"
        "    def __init__(self):\n"
        "        raise OSError('this store\\nis closed')\n"
    )
    message = refusal("fit --config ppo/cartpole --trainer.logger picky.Picky", writes=True)
    assert "Picky raised OSError: this store is closed" in message
    assert "picky.py, line 4" in message


def test_parsing_leaves_the_callers_generator_alone():
    before = torch.get_rng_state()
    config("--config ppo/cartpole --seed_everything 5")
    assert torch.equal(torch.get_rng_state(), before)
    assert os.environ["PL_GLOBAL_SEED"] == "0"


def test_a_harmless_class_needs_no_trust_under_the_name_of_its_own_module():
    stored = config("--config ppo/cartpole").resolved
    stored["model"]["class_path"] = f"{rollforge.PPO.__module__}.PPO"
    assert Gate("a checkpoint", ()).admit([("config", stored)])["model"] == stored["model"]
