"""The sparse matrices of SciPy, torch and JAX."""

import numpy as np
import scipy.sparse

from ._backends import Array


def is_sparse(array: Array) -> bool:
    if isinstance(array, np.ndarray):
        return False
    return scipy.sparse.issparse(array) or _is_torch_sparse(array) or hasattr(type(array), "nse")


def dense_tensor(array: Array) -> Array:
    """A tensor in the dense layout, with its gradient."""
    if not is_sparse(array):
        return array
    if not _is_torch_sparse(array):
        return array.todense()
    # Repeated entries add up, which wraps or stalls in a narrow dtype.
    if array.is_floating_point() and array.element_size() < 4:
        return array.float().to_dense().to(array.dtype)
    return (array.long() if "int" in str(array.dtype) else array).to_dense()


def stored_entries(tensor: Array) -> tuple[Array, Array]:
    """The values of a sparse tensor, and their indices, which may repeat, with a row an axis."""
    if _is_torch_sparse(tensor):
        tensor = tensor.detach()
        tensor = tensor.to_dense().to_sparse() if tensor.dense_dim() else tensor.to_sparse_coo()
        return tensor._values(), tensor._indices()  # `coalesce` would add in a narrow dtype
    tensor = tensor.to_bcoo() if hasattr(tensor, "to_bcoo") else tensor
    tensor = tensor.update_layout(n_batch=0, n_dense=0)
    stored = (tensor.indices < np.array(tensor.shape)).all(1)  # JAX pads with indices past the end
    return tensor.data[stored], tensor.indices[stored].T


def _is_torch_sparse(array: Array) -> bool:
    return hasattr(type(array), "layout") and "sparse" in str(array.layout)
