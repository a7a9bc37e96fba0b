"""Select the chunk size: the number of items that each device processes at once."""

import math
from collections.abc import Callable

from levyjax.parallel import devices, segments

# Elements per working array of one chunk: on a CPU, what fits in the cache; on an accelerator, what saturates it.
CPU_CHUNK, ACCELERATOR_CHUNK = 2**15, 2**25
_FIXED_CHUNK = 2**10  # Costs a tenth more per item than `CPU_CHUNK`, and needs little padding.
_SEGMENTED_CHUNK = 2**12  # Its loops run in Python, at a cost for each step of each chunk.
VECTOR_WIDTH = 8  # In float32 elements.
_MAX_VECTORIZED_WORKING_SET = 2**16
_BYTES_PER_ELEMENT = 2**11  # An initial estimate: 512 working arrays in float32.
_MEMORY_FRACTION = 0.5  # The remainder is for inputs, earlier results and the user's arrays.


def select_chunk_size(working_set_size: int, item_count: int, use_fixed_chunk_size: bool = False) -> int:
    """Return the chunk size for a device with `item_count` items, each with arrays of `working_set_size` elements.

    With `use_fixed_chunk_size`, all but the smallest batches get the same size, and so share one compilation.
    """
    fixed_elements = _SEGMENTED_CHUNK if segments.is_segmentation_enabled() else _FIXED_CHUNK
    fixed_size = _round_up_size(max(fixed_elements // working_set_size, 4))
    if use_fixed_chunk_size and devices.is_on_cpu() and 8 * item_count > fixed_size:
        return fixed_size
    max_elements = CPU_CHUNK if devices.is_on_cpu() else ACCELERATOR_CHUNK
    if memory_limit := devices.get_memory_limit():
        max_elements = min(max_elements, memory_limit // _BYTES_PER_ELEMENT)
    # Scans over long signals are vectorized across the chunk, so it fills a vector register if memory allows.
    min_size = VECTOR_WIDTH if working_set_size <= _MAX_VECTORIZED_WORKING_SET else 4
    max_size = _round_up_size(max(max_elements // working_set_size, min_size))
    items_per_worker = max(item_count / devices.count_workers(), 1)
    if items_per_worker > 4 * max_size:
        return max_size
    return _round_up_size(math.ceil(items_per_worker / math.ceil(items_per_worker / max_size)))


def get_compilation_cost() -> int:
    """Return the number of array elements that a device processes in the time of one compilation."""
    return 2**26 if devices.is_on_cpu() else 2**32


def fit_chunk_to_memory(chunk_size: int, measure_bytes: Callable[[int], int]) -> int:
    """Halve `chunk_size` until the compiled program fits the device's memory, and return it."""
    if memory_limit := devices.get_memory_limit():
        while chunk_size > 1 and (ratio := measure_bytes(chunk_size) / (_MEMORY_FRACTION * memory_limit)) > 1:
            chunk_size = max(chunk_size >> math.ceil(math.log2(ratio)), 1)
    return chunk_size


def _round_up_size(size: int) -> int:
    """Round up to three significant bits, so that similar batches share a compilation.

    Large sizes are offset from the powers of two, whose strides cause cache conflicts on a CPU.
    """
    offset = 16 if size > 128 else 0
    step = 2 ** max((size - offset).bit_length() - 3, 0)
    return math.ceil((size - offset) / step) * step + offset
