"""The CUDA programs of verify-node.sh. They need the driver's libcuda.so.1, and no toolkit.

    contexts N    print how many of N processes can have a context at the same time
    work MIB      hold that much memory, and keep a kernel running for three seconds

Whatever keeps them from an answer goes to standard error, with exit status 1.
"""

import ctypes
import subprocess
import sys

# Only these errors are the compute mode's doing: device unavailable, invalid device, and context
# already in use.
REFUSALS = (46, 101, 216)

# The driver compiles this for whichever card it has. The timer counts nanoseconds.
SPIN_KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin()
{
    .reg .u64 now, end;
    .reg .pred is_early;
    mov.u64 end, %globaltimer;
    add.u64 end, end, 1000000000;
again:
    mov.u64 now, %globaltimer;
    setp.lt.u64 is_early, now, end;
    @is_early bra again;
    ret;
}
"""
SPINS = 3


def call(cuda: ctypes.CDLL, name: str, *arguments: object) -> None:
    error = getattr(cuda, name)(*arguments)
    if error:
        sys.exit(f"{name} failed (CUDA error {error})")


def open_context(cuda: ctypes.CDLL) -> bool:
    """Returns False if the compute mode refuses. The context lasts until this process ends."""
    device, context = ctypes.c_int(), ctypes.c_void_p()
    call(cuda, "cuInit", 0)
    call(cuda, "cuDeviceGet", ctypes.byref(device), 0)
    error = cuda.cuCtxCreate_v2(ctypes.byref(context), 0, device)
    if error and error not in REFUSALS:
        sys.exit(f"no context, for another reason than the mode (CUDA error {error})")
    return not error


def count_contexts(cuda: ctypes.CDLL, wanted: int) -> int:
    if not open_context(cuda):
        return 0
    if wanted == 1:
        return 1
    command = [sys.executable, __file__, "contexts", str(wanted - 1)]
    others = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if others.returncode:
        sys.exit(1)
    return 1 + int(others.stdout)


def work(cuda: ctypes.CDLL, mib: int) -> None:
    if not open_context(cuda):
        sys.exit("the compute mode refuses a context")
    memory, module, kernel = ctypes.c_uint64(), ctypes.c_void_p(), ctypes.c_void_p()
    call(cuda, "cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(mib << 20))
    call(cuda, "cuModuleLoadData", ctypes.byref(module), SPIN_KERNEL)
    call(cuda, "cuModuleGetFunction", ctypes.byref(kernel), module, b"spin")
    one_thread = (1, 1, 1, 1, 1, 1)
    for _ in range(SPINS):
        call(cuda, "cuLaunchKernel", kernel, *one_thread, 0, None, None, None)
    call(cuda, "cuCtxSynchronize")


def main() -> None:
    action, number = sys.argv[1], int(sys.argv[2])
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(str(error))
    if action == "contexts":
        print(count_contexts(cuda, number))
    else:
        work(cuda, number)


if __name__ == "__main__":
    main()
