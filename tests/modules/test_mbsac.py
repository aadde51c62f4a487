import pytest
import torch
from running import TINY, assert_identical, fit

from rollforge import SAC, EnsembleWorldModel
from rollforge.common.io.config_files import read_config


@pytest.fixture
def mbsac(tmp_path):
    """A briefly trained MBSAC whose optimisers only record their losses."""
    model = fit(tmp_path, TINY["mbsac"], "--run.total_steps 160").model
    model.finish_update = lambda log_prob: {}
    model.actor_optimizer.minimize = model.critic_optimizer.minimize = lambda loss: loss
    return model


def test_the_actors_gradient_passes_through_the_model(mbsac):
    mbsac.double()
    mbsac.world_model.dynamics.double()
    batch = {**mbsac.data.replay[:16], **mbsac.draw_noise()}
    batch = {name: x.double() if x.is_floating_point() else x for name, x in batch.items()}
    assert len(batch["draws"]) == 3
    weight = mbsac.actor.body.layers[0].weight
    direction = torch.randn_like(weight)

    def slope():
        return (torch.autograd.grad(mbsac.update(**batch)["loss/actor"], weight)[0] * direction).sum().item()

    def loss_at(shift):
        weight.data += shift * direction
        loss = mbsac.update(**batch)["loss/actor"].item()
        weight.data -= shift * direction
        return loss

    difference = (loss_at(1e-7) - loss_at(-1e-7)) / 2e-7
    assert slope() == pytest.approx(difference, rel=1e-4)
    step = mbsac.world_model.step
    mbsac.world_model.step = lambda *inputs: [x.detach() for x in step(*inputs)]
    assert slope() != pytest.approx(difference, rel=1e-2)


def test_terminated_rows_stay_put_and_carry_no_imagined_loss(mbsac):
    batch = {**mbsac.data.replay[:16], **mbsac.draw_noise(), "terminated": torch.ones(16, dtype=torch.bool)}
    rollout = mbsac.imagine(batch, batch["noise"], batch["draws"])
    assert (rollout["features"] == rollout["features"][0]).all()
    q = mbsac.q_values(mbsac.critics, batch["observation"], batch["action"])
    expected = 0.5 * (q - batch["reward"]).square().sum(0).mean() / 4
    torch.testing.assert_close(mbsac.update(**batch)["loss/critic"], expected)


def test_real_targets_give_the_critics_sacs_loss_and_leave_the_actors_alone(mbsac, monkeypatch):
    real, noise = mbsac.data.replay[:16], mbsac.draw_noise()
    imagined = mbsac.update(**real, **noise)
    mbsac.critic_targets = "real"
    ours = mbsac.update(**real, **noise)
    monkeypatch.setattr(type(mbsac), "critic_loss", SAC.critic_loss)
    sacs = SAC.update(mbsac, **real, noise=noise["noise"])
    torch.testing.assert_close(2 * ours["loss/critic"], sacs["loss/critic"])
    assert ours["loss/actor"] == imagined["loss/actor"]
    assert ours["loss/critic"] != imagined["loss/critic"]


def test_the_reacher_presets_differ_only_in_the_model():
    with_model, without = read_config("mbsac/reacher"), read_config("sac/reacher")
    (model,), settings = with_model["trainer"].pop("callbacks"), with_model["model"]["init_args"]
    settings["updates_per_step"] //= model["init_args"]["horizons"][0]
    del settings["return_lambda"]
    with_model["model"]["class_path"] = "rollforge.SAC"
    assert with_model == without


def test_updates_leave_the_model_untouched(tmp_path):
    model = fit(tmp_path, TINY["mbsac"], "--run.total_steps 60").model
    before, actor = (
        [t.clone() for t in model.world_model.tensors()],
        model.actor.body.layers[0].weight.clone(),
    )
    model.update(**model.data.replay[:16], **model.draw_noise())
    assert_identical(list(model.world_model.tensors()), before)
    assert not torch.equal(model.actor.body.layers[0].weight, actor)


def test_the_references_schedule_makes_859_986_updates(mbsac):
    reference = EnsembleWorldModel()
    assert [reference.horizon_at(steps) for steps in (29_999, 30_000, 40_000)] == [1, 2, 3]
    mbsac.updates_per_step, total = 20, 0
    for steps in range(10_001, 100_001):
        mbsac.world_model.horizon = reference.horizon_at(steps)
        total += mbsac.update_ratio()
    assert total == 859_986
