from typedrecord._wire.examples.slots import follow

__all__ = ["follow"]
