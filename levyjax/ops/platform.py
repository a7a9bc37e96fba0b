"""Select among equivalent forms of a computation by the platform that it will run on."""

from levyjax.parallel import devices


def select_for_platform[Value](*, cpu: Value, accelerator: Value) -> Value:
    """Return the argument for the default device. The two must differ only in speed and rounding.

    Unlike `jax.lax.platform_dependent`, this traces one form only, and can select static values such as sizes.
    """
    return cpu if devices.is_on_cpu() else accelerator
