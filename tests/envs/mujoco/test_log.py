import inspect
import runpy

import mujoco

from rollforge.envs.mujoco.log import quiet_mujoco


def test_mujoco_times_itself_again_afterwards():
    model = mujoco.MjModel.from_xml_string(
        "<mujoco><worldbody><body><freejoint/><geom size='1'/></body></worldbody></mujoco>"
    )
    data = mujoco.MjData(model)
    timer = data.timer[mujoco.mjtTimer.mjTIMER_STEP]
    with quiet_mujoco():
        mujoco.mj_step(model, data, 100)
    assert (timer.number, timer.duration) == (100, 0)
    mujoco.mj_step(model, data, 100)
    assert timer.duration > 0


def test_it_can_be_imported_if_mujoco_renames_its_private_module(monkeypatch):
    monkeypatch.delattr(mujoco, "_callbacks")
    with runpy.run_path(inspect.unwrap(quiet_mujoco).__code__.co_filename)["quiet_mujoco"]():
        assert mujoco.get_mju_user_warning()
