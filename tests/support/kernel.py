"""Kernel lines in the shapes that the drivers print, and a log to write them to."""

PCI = "0000:3b:00.0"


def xid(code, pci=PCI, text="pid='<unknown>', name=<unknown>, something happened"):
    return f"NVRM: Xid (PCI:{pci.removesuffix('.0')}): {code}, {text}"


def amdgpu(text, pci=PCI):
    return f"amdgpu {pci}: amdgpu: {text}"


def aer(severity, pci=PCI):
    return f"pcieport {pci}: PCIe Bus Error: severity={severity}, type=Data Link Layer"


def oom_kill(pid, name="python", where="Out of memory"):
    return f"{where}: Killed process {pid} ({name}) total-vm:900kB, anon-rss:800kB"


def refusal(pid, name, size=6 << 30):
    what = f"pid: {pid}, comm: {name}, bytes: {size}"
    return f"__vm_enough_memory: {what} not enough memory for the allocation"


def segfault(pid, name, library="libsolve.so.1"):
    where = f"at 10 ip 00007f01 sp 00007f02 error 6 in {library}[7f00+1000]"
    return f"{name}[{pid}]: segfault {where} likely on CPU 1"


MEMORY_ERROR = "EDAC MC1: 1 UE memory read error on DIMM_B2 (channel:1 slot:0 page:0x1)"


def record(line, priority=4):
    return f"{priority},1,5000000,-;{line}\n"


def log(root, *lines, priority=4):
    """Append to the /dev/kmsg of a simulated machine."""
    (root / "dev").mkdir(parents=True, exist_ok=True)
    with (root / "dev/kmsg").open("a") as kmsg:
        kmsg.writelines(record(line, priority) for line in lines)
