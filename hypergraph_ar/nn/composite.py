"""Reset modules that consist of other modules."""

from torch import nn


def reset_children(module: nn.Module) -> None:
    """Call ``reset_parameters`` on each child, and recurse into those that do not define it."""
    for child in module.children():
        if reset := getattr(child, "reset_parameters", None):
            reset()
        else:
            reset_children(child)


class CompositeModule(nn.Module):
    """A module that resets its children, including those inside containers."""

    def reset_parameters(self) -> None:
        """Reinitialize all parameters, running statistics and random features."""
        reset_children(self)
