import pytest

import cmsl
from cmsl.runtime import machine
from cmsl.runtime.budget import Budget
from cmsl.runtime.files import replace_atomically
from tests.support import create_random_instance


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_cgroup_v2_memory_limit_includes_ancestors(tmp_path):
    files = {"proc/self/cgroup": "0::/outer/inner\n"}
    for group, limit in (("outer", "1000"), ("outer/inner", "max")):
        entries = {"max": limit, "current": "400", "stat": "anon 300\ninactive_file 100\n"}
        files |= {f"sys/fs/cgroup/{group}/memory.{name}": text for name, text in entries.items()}
    write_files(tmp_path, files)
    assert list(machine.iter_cgroup_free_bytes(tmp_path)) == [700]


def test_cgroup_v1_memory_limit_applies_inside_container(tmp_path):
    entries = {"limit_in_bytes": "1000", "usage_in_bytes": "400", "stat": "total_inactive_file 50\n"}
    files = {f"sys/fs/cgroup/memory/memory.{name}": text for name, text in entries.items()}
    write_files(tmp_path, files | {"proc/self/cgroup": "4:memory:/docker/abc\n0::/\n"})
    assert list(machine.iter_cgroup_free_bytes(tmp_path)) == [650]


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, [2]),
        ("0::/", {"cpu.max": "10000 100000"}, [1]),
        ("3:cpu,cpuacct:/pod", {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, [3]),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_cpu_quota_rounds_up_to_cores(tmp_path, membership, files, expected):
    write_files(tmp_path, {"proc/self/cgroup": f"{membership}\n"})
    write_files(tmp_path / "sys/fs/cgroup", {name: f"{text}\n" for name, text in files.items()})
    assert list(machine.iter_cgroup_core_counts(tmp_path)) == expected


def test_default_thread_count_respects_cpu_quota(monkeypatch):
    monkeypatch.setattr(machine, "iter_cgroup_core_counts", lambda root: [64, 1])
    assert Budget().threads == 1


def test_dp_reports_insufficient_memory(monkeypatch):
    monkeypatch.setattr(machine, "get_free_memory", lambda: 10**9)
    with pytest.raises(cmsl.Unsupported, match=r"needs 9\.3 GB of memory and 1\.0 GB is free"):
        cmsl.solve(create_random_instance(0, 20, "data"), backend="dp")


def test_failed_atomic_write_keeps_previous_content(tmp_path):
    path = tmp_path / "result.json"
    path.write_text("old")
    with pytest.raises(OSError, match=r"result\.json"), replace_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("result.json", "old")]
