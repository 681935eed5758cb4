"""Small /proc and /sys trees."""

from pytest_hwval.host.machine import Machine

CGROUP_V2 = {
    "proc/self/cgroup": "0::/pod/box",
    "proc/self/mountinfo": "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
}
# As in a container without a cgroup namespace, where only a subtree is mounted.
CGROUP_V1 = {
    "proc/self/cgroup": "5:memory:/pod/box\n3:cpu,cpuacct:/pod/box\n0::/",
    "proc/self/mountinfo": "30 22 0:26 /pod /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "31 22 0:27 /pod /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory",
}


def machine_with(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return Machine(root, {})
