"""Opens the samples on every supported NumPy. They were written on NumPy 2."""

import pickle

import numpy as np


class _Unpickler(pickle.Unpickler):
    def find_class(self, module, name):
        if np.__version__.startswith("1."):
            module = module.replace("numpy._core", "numpy.core")
        return super().find_class(module, name)


def load(path):
    with open(path, "rb") as file:
        return _Unpickler(file).load()
