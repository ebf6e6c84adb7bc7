"""Ordering a DLPack consumer's stream after a CUDA buffer's own, which is the default stream."""

import contextlib
import ctypes

_DO_NOT_WAIT, _LEGACY_DEFAULT, _PER_THREAD_DEFAULT = -1, 1, 2
_EVENT_WITHOUT_TIMING = 2


def is_other_stream(stream: object) -> bool:
    """Check DLPack's `stream` argument, and say whether it may be other than the default."""
    if stream is None:
        return False
    if not isinstance(stream, int):
        raise TypeError(f"stream must be a CUDA stream's handle or None, not {stream!r}")
    # The driver would follow any other number as a pointer.
    if not (_DO_NOT_WAIT <= stream <= _PER_THREAD_DEFAULT or 1 << 16 <= stream < 1 << 64):
        raise ValueError(f"{stream} is not a CUDA stream")
    return stream not in (0, _LEGACY_DEFAULT)


def wait_for_default_stream(stream: int, ordinal: int) -> None:
    """Make later work on `stream` wait for what is queued on the GPU's default stream."""
    if stream == _DO_NOT_WAIT:
        return
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if status := getattr(driver, name)(*arguments):
            raise BufferError(f"cannot order stream {stream:#x}: {name} gave error {status}")

    gpu, context, event = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p()
    consumer, is_capturing = ctypes.c_void_p(stream), ctypes.c_int()
    with contextlib.ExitStack() as afterwards:
        call("cuDeviceGet", ctypes.byref(gpu), ordinal)
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), gpu)
        afterwards.callback(call, "cuDevicePrimaryCtxRelease_v2", gpu)
        call("cuCtxPushCurrent_v2", context)
        afterwards.callback(call, "cuCtxPopCurrent_v2", ctypes.byref(context))
        # A graph cannot wait for work outside it, and trying would spoil the capture.
        call("cuStreamIsCapturing", consumer, ctypes.byref(is_capturing))
        if is_capturing:
            return
        call("cuEventCreate", ctypes.byref(event), _EVENT_WITHOUT_TIMING)
        afterwards.callback(call, "cuEventDestroy_v2", event)
        call("cuEventRecord", event, None)
        call("cuStreamWaitEvent", consumer, event, 0)
