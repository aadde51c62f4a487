# Gives another config the encoder in eye.py, beside this file.
model:
  init_args:
    actor:
      encoders:
        observation: {class_path: eye.Eye, init_args: {width: 8}}
