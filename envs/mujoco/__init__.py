"""Tasks on batched MuJoCo: the task API, its runner, and the CPU and Warp back ends."""
