"""Keeps a tensor's memory where it is. PyTorch would move it to resize it, or to share it."""

import weakref
from typing import Any, NoReturn

import torch

from ._errors import UsageError

# What `share_memory_` and the queues of `multiprocessing` call on a storage.
_SHARING = ("_share_fd_cpu_", "_share_filename_cpu_")


def _refuse() -> NoReturn:
    raise UsageError(
        "selvedge is using this tensor's memory, and sharing it with another process would move "
        "that: call `share_memory_()` before you pass the tensor to selvedge"
    )


class _Hold:
    """Keeps a storage alive, and refuses to share it, for as long as a loan has this."""

    def __init__(self, storage: Any) -> None:
        self._storage = storage
        # One that is shared already stays where it is.
        self._refused = () if storage.is_shared() else _SHARING
        for name in self._refused:
            setattr(storage, name, _refuse)

    def __del__(self) -> None:
        for name in self._refused:
            vars(self._storage).pop(name, None)


_holds: weakref.WeakValueDictionary[int, _Hold] = weakref.WeakValueDictionary()


def hold(storage: Any) -> object:
    """Also has PyTorch refuse for good to resize it, as it does once NumPy shares its memory."""
    if storage.resizable():
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    return _holds.get(id(storage)) or _holds.setdefault(id(storage), _Hold(storage))
