# `examples/eye.yaml`, as it was released.
model:
  init_args:
    actor:
      encoders:
        observation: {class_path: released_eye.Eye, init_args: {width: 8}}
