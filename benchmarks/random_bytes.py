"""Write the kernels' random bits, in the pattern that a sweep uses them, for a test battery to read.

python -m benchmarks.random_bytes | dieharder -g 200 -d 0
"""

import itertools
import signal
import sys

import jax
import jax.numpy as jnp
import numpy as np

from levyjax.ops.random_streams import create_stream


@jax.jit
def generate_chain_bits(chain_index: int) -> jax.Array:
    key = create_stream(jax.random.fold_in(jax.random.key(0), chain_index))

    def generate_sweep_bits(index: jax.Array) -> jax.Array:
        keys = jax.random.split(jax.random.fold_in(key, index), 4)
        return jax.vmap(lambda key: jax.random.bits(key, (64,), jnp.uint32))(keys)

    return jax.vmap(generate_sweep_bits)(jnp.arange(1000))


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for chain_index in itertools.count():
        sys.stdout.buffer.write(np.asarray(generate_chain_bits(chain_index)).tobytes())
