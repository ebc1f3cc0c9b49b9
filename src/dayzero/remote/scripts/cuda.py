"""Loads libcuda as an engine would, and has it compile and run a kernel in the toolkit's PTX version.

It also times the memory of the first card.
"""

import ctypes
import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from dayzero.hardware import system

_KERNEL = """
.version {ptx}
.target sm_{target}
.address_size 64
.visible .entry probe(.param .u64 result) {{
    .reg .b64 %address;
    ld.param.u64 %address, [result];
    cvta.to.global.u64 %address, %address;
    st.global.u32 [%address], {value};
    ret;
}}
"""
_VALUE = 20260
_COMPUTE_CAPABILITY = (75, 76)  # the attributes that hold its major and minor number
_COPIED_BYTES = 2**28  # far more than a card's L2 cache
_COPIES, _TRIES = 20, 5


class CudaError(Exception):
    pass


def ptx_version(toolkit: tuple[int, int]) -> str:
    """The PTX version of a toolkit, from the release history in NVIDIA's PTX manual."""
    major, minor = toolkit
    if major == 12 and minor >= 6:  # CUDA 12.6 brought no new version
        minor -= 1
    return f"{major - 4}.{minor}"


def toolkits(image: bool, uses_torch: bool) -> dict[str, tuple[int, int]]:
    """The CUDA versions that the engine's kernels may have been built with, by where each is stated."""

    def installed(home: str) -> str:
        return system.read(Path(home, "version.json")) or Path(home).resolve().name

    stated = {"CUDA_VERSION": os.environ.get("CUDA_VERSION", "")}
    if home := os.environ.get("CUDA_HOME"):
        stated["CUDA_HOME"] = installed(home)
    if uses_torch:
        for folder in sys.path:
            version_file = system.read(Path(folder, "torch/version.py")) or ""
            if match := re.search(r"^cuda\b.*= *'(.*)'", version_file, re.M):
                stated.setdefault("torch", match[1])
    first_on_path = os.environ.get("PATH", "").split(os.pathsep)[0]
    for package in Path(first_on_path).parent.glob("conda-meta/cuda-version-*.json"):
        stated["conda"] = package.name
    # The host's toolkit does not matter to an engine that brings its own.
    if image or not any(stated.values()):
        stated["/usr/local/cuda"] = installed("/usr/local/cuda")
    versions = {where: re.search(r"(\d+)\.(\d+)", text) for where, text in stated.items()}
    return {where: (int(found[1]), int(found[2])) for where, found in versions.items() if found}


def compat_folders() -> list[str]:
    homes = [os.environ.get("CUDA_HOME"), *sorted(Path("/usr/local").glob("cuda*"), reverse=True)]
    folders = [Path(home, name) for home in homes if home for name in ("compat", "compat/lib.real")]
    folders.append(Path(sys.prefix, "cuda-compat"))
    usable = [folder for folder in folders if (folder / "libcuda.so.1").exists()]
    return list(dict.fromkeys(str(folder.resolve()) for folder in usable))


def compat_folder_of_vllm() -> str | None:
    """The folder that vLLM puts first on its workers' LD_LIBRARY_PATH, if it is asked to."""
    if os.environ.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "").strip().lower() not in ("1", "true"):
        return None
    folders = [os.environ.get("VLLM_CUDA_COMPATIBILITY_PATH", "")]
    if conda := os.environ.get("CONDA_PREFIX"):
        folders.append(f"{conda}/cuda-compat")
    if toolkit := toolkits(image=False, uses_torch=True).get("torch"):
        folders.append("/usr/local/cuda-{}.{}/compat".format(*toolkit))
    return next((folder for folder in folders if folder and Path(folder).is_dir()), None)


class Driver:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")

    def __call__(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._library, function)(*arguments):
            name = ctypes.c_char_p()
            self._library.cuGetErrorName(status, ctypes.byref(name))
            raise CudaError(f"{function} returned {status} ({(name.value or b'unknown').decode()})")

    def get(self, kind: Any, function: str, *arguments: Any) -> Any:
        """Call a function that writes its result, of ctypes type `kind`, to its first argument."""
        value = kind()
        self(function, ctypes.byref(value), *arguments)
        return value


def _run_kernel(cuda: Driver, ordinal: int, ptx: str) -> None:
    device = cuda.get(ctypes.c_int, "cuDeviceGet", ordinal)
    major, minor = (
        cuda.get(ctypes.c_int, "cuDeviceGetAttribute", attribute, device).value
        for attribute in _COMPUTE_CAPABILITY
    )
    cuda("cuCtxSetCurrent", cuda.get(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", device))
    kernel = _KERNEL.format(ptx=ptx, target=min(major * 10 + minor, 75), value=_VALUE)
    module = cuda.get(ctypes.c_void_p, "cuModuleLoadData", kernel.encode())
    function = cuda.get(ctypes.c_void_p, "cuModuleGetFunction", module, b"probe")
    memory = cuda.get(ctypes.c_uint64, "cuMemAlloc_v2", ctypes.c_size_t(4))
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory))
    cuda("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
    written = cuda.get(ctypes.c_uint32, "cuMemcpyDtoH_v2", memory, ctypes.c_size_t(4)).value
    cuda("cuDevicePrimaryCtxRelease_v2", device)
    if written != _VALUE:
        raise CudaError(f"the kernel wrote {written} instead of {_VALUE} on card {ordinal}")


def _memory_gb_s(cuda: Driver) -> int:
    """The bytes a second that the first card reads and writes while it copies within its memory."""
    device, size = cuda.get(ctypes.c_int, "cuDeviceGet", 0), ctypes.c_size_t(_COPIED_BYTES)
    cuda("cuCtxSetCurrent", cuda.get(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", device))
    source, target = (cuda.get(ctypes.c_uint64, "cuMemAlloc_v2", size) for _ in range(2))
    seconds = []
    for _ in range(_TRIES):
        began = time.perf_counter()
        for _ in range(_COPIES):
            cuda("cuMemcpyDtoD_v2", target, source, size)
        cuda("cuCtxSynchronize")
        seconds.append(time.perf_counter() - began)
    cuda("cuDevicePrimaryCtxRelease_v2", device)
    return round(2 * _COPIES * _COPIED_BYTES / min(seconds) / 1e9)


def probe(image: bool, uses_torch: bool) -> dict[str, Any]:
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # a kernel that another libcuda compiled would hide the fault
    found: dict[str, Any] = {"compat": compat_folders()}
    try:
        cuda = Driver()
        loaded = re.search(r"/.*/libcuda\.so\S*", system.read("/proc/self/maps") or "")
        found["library"] = loaded[0] if loaded else None
        api = cuda.get(ctypes.c_int, "cuDriverGetVersion").value
        found["api"] = f"{api // 1000}.{api % 1000 // 10}"
        cuda("cuInit", 0)
        found["devices"] = cuda.get(ctypes.c_int, "cuDeviceGetCount").value
    except (OSError, CudaError) as error:
        return {**found, "driver_error": str(error)}
    versions = toolkits(image, uses_torch)
    if versions:
        found["toolkit_from"] = max(versions, key=versions.__getitem__)
        found["toolkit"] = "{}.{}".format(*max(versions.values()))
    found["ptx"] = ptx_version(max(versions.values(), default=(api // 1000, api % 1000 // 10)))
    try:
        for ordinal in range(found["devices"]):
            _run_kernel(cuda, ordinal, found["ptx"])
    except CudaError as error:
        return {**found, "kernel_error": str(error)}
    with suppress(CudaError):  # a card without room for the copy is no fault
        found["memory_gb_s"] = _memory_gb_s(cuda)
    return found
