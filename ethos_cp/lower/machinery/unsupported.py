"""How a rule declines an operator."""


class UnsupportedError(Exception):
    """Keeps an operator on the CPU for a reason that only lowering finds. Say what was found and what to change."""
