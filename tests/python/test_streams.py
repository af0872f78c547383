"""Streams and workspaces with no GPU: a stand-in for CuPy, whose arrays only claim to be on one."""

import contextlib
import ctypes
import sys
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import quixicore as qc
from support import Case

now = SimpleNamespace(gpu=0, streams={0: 0, 1: 0}, capturing=False)
allocations, waits = [], []


class PretendArray:
    def __init__(self, shape, dtype):
        self.values, self.gpu = np.empty(shape, dtype), now.gpu
        allocations.append(weakref.ref(self))

    def __dlpack__(self, stream=None, max_version=None):
        capsule = self.values.__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = 2, self.gpu  # kDLCUDA and its ordinal
        return capsule


class CuPyArray(PretendArray):
    pass


@contextlib.contextmanager
def device(gpu):
    with mock.patch.object(now, "gpu", gpu):
        yield


def current_stream():
    return SimpleNamespace(ptr=now.streams[now.gpu], is_capturing=lambda: now.capturing)


def setUpModule():
    runtime = SimpleNamespace(getDevice=lambda: now.gpu, deviceSynchronize=lambda: waits.append(live_bytes()))
    cuda = SimpleNamespace(Device=device, get_current_stream=current_stream, runtime=runtime)
    sys.modules["cupy"] = SimpleNamespace(
        ndarray=CuPyArray, empty=CuPyArray, uint8=np.uint8, uint64=np.uint64, cuda=cuda
    )
    qc.add_plugins(Path(qc.__file__).parents[1] / "probe")


def launch(stream, scratch=1000, gpu=0, operation=None):
    now.streams[gpu] = stream
    with device(gpu):
        x = CuPyArray(1, np.uint8)
    seen = (operation or qc.ops.probe)(x=x, scratch=scratch)
    return SimpleNamespace(
        gpu=seen.gpu, **dict(zip(("stream", "workspace", "flags"), seen.values, strict=True))
    )


def live_bytes():
    return sum(array.values.nbytes for each in allocations if (array := each()) is not None)


class Streams(Case):
    def setUp(self):
        super().setUp()
        qc.release_workspaces()
        self.assertEqual(live_bytes(), 0)

    def test_work_goes_to_the_current_stream_of_the_arrays_device(self):
        self.assertEqual([launch(stream).stream for stream in (0, 7, 0, 9)], [0, 7, 0, 9])
        other = launch(11, gpu=1)
        self.assertEqual((other.stream, other.gpu, now.gpu), (11, 1, 0))

    def test_each_stream_keeps_one_workspace(self):
        first, second, again, other_gpu = launch(7), launch(9), launch(7, scratch=10), launch(7, gpu=1)
        self.assertEqual(first.workspace, again.workspace)
        self.assertEqual(len({first.workspace, second.workspace, other_gpu.workspace}), 3)
        launch(7, scratch=100_000)
        self.assertEqual(live_bytes(), 100_000 + 2 * 1000 + 3 * 256)

    def test_a_captured_run_has_a_workspace_of_its_own(self):
        eager = launch(7)
        with mock.patch.object(now, "capturing", True):
            self.assertNotEqual(launch(7).workspace, eager.workspace)
        self.assertEqual(launch(7).workspace, eager.workspace)
        self.assertEqual(live_bytes(), 1000 + 256)

    def test_threads_on_the_per_thread_stream_have_workspaces_of_their_own(self):
        per_thread, seen = 2, []
        mine = launch(per_thread)
        other = threading.Thread(target=lambda: seen.extend(launch(per_thread).workspace for _ in range(2)))
        waits.clear()
        other.start()
        other.join()
        self.assertTrue(seen[0] == seen[1] != mine.workspace == launch(per_thread).workspace)
        # The other's was freed with its thread, but only once the GPU was idle.
        self.assertEqual((waits, live_bytes()), ([2 * (1000 + 256)], 1000 + 256))

    def test_weights_are_constant_only_by_promise(self):
        promised = qc.ops.probe.with_options(constant_weights=True)
        self.assertEqual((launch(0, operation=promised).flags, launch(0).flags), (1, 0))

    def test_an_array_whose_stream_is_unknown_is_refused(self):
        with self.refused("must be PyTorch's or CuPy's"):
            qc.ops.probe(x=PretendArray(1, np.uint8), scratch=0)
