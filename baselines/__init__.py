"""The networks that 3Mformer is compared with."""
