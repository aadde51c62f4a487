# Adds the callback in thrift.py to another config.
trainer:
  callbacks:
    - class_path: thrift.Thrift
      init_args: {price: 20}
