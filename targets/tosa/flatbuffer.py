from fxdsl.targets.flatbuffer import Layout, Ref  # noqa: F401
