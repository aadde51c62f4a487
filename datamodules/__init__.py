"""Collection and buffers: experience in, TensorDicts out. No losses and no optimisers."""
