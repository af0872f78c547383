"""Workspaces for cudaStreamPerThread, whose one handle is another stream in each thread."""

import threading
import weakref

from ._frameworks import Array, Framework


class _Workspace:
    def __init__(self, framework: Framework, gpu: int, size: int) -> None:
        self.framework, self.gpu, self.size = framework, gpu, size
        self.array = framework.allocator((size,), "u8", gpu)()

    def release(self) -> None:
        # The allocator knows only the handle, and would give the memory to another thread while it is in use.
        if self.size > 0:
            self.size = 0
            self.framework.synchronize(self.gpu)
            self.array = None

    __del__ = release


_of_thread = threading.local()
_of_all: weakref.WeakSet[_Workspace] = weakref.WeakSet()


def find(framework: Framework, gpu: int, size: int) -> Array:
    own: dict[str, _Workspace] = vars(_of_thread)
    if (workspace := own.get(str(gpu))) is None or workspace.size < size:
        workspace = own[str(gpu)] = _Workspace(framework, gpu, size)
        _of_all.add(workspace)
    return workspace.array


def release() -> None:
    for workspace in list(_of_all):
        workspace.release()
