# `examples/thrift.yaml`, as it was released.
trainer:
  callbacks:
    - class_path: released_thrift.Thrift
      init_args: {price: 20}
