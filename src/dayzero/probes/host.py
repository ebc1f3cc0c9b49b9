"""Checks host settings that affect a benchmark. They are reported, and never changed."""

from collections.abc import Iterator

from dayzero.probes.setting import Host, Setting, Verdict


def settings(setting: Setting) -> Verdict:
    host = setting.survey.host
    if not host:
        return setting.skipped()
    facts = {
        "CPU": host.cpu,
        "CPUs": host.cpus,
        "Host memory": f"{host.memory_gib:.0f} GiB",
        "NUMA nodes": len(setting.survey.nodes) or None,
        "System": host.system,
        "Kernel": host.kernel,
        "CPU governor": host.governor,
        "Swappiness": host.swappiness,
        "NUMA balancing": host.numa_balancing,
        "Migration cost (ns)": host.migration_cost_ns,
        "Transparent huge pages": host.huge_pages,
        "RDMA devices": host.rdma_devices if len(setting.deployment.launches) > 1 else None,
    }
    known = {name: str(value) for name, value in facts.items() if value is not None}
    advice = dict(_advice(host, setting))
    summary = "; ".join(advice) or "no setting that can be read is known to slow a server"
    remedy = "; ".join(advice.values())
    return Verdict("warn" if advice else "pass", summary, remedy, known, host.model_dump())


def _advice(host: Host, setting: Setting) -> Iterator[tuple[str, str]]:
    """Yield each problem with its remedy."""
    survey = setting.survey
    if host.governor not in (None, "performance"):
        yield f"the CPU governor is {host.governor}", "cpupower frequency-set -g performance"
    if host.swappiness and host.swap_gib:
        yield f"swap is on, with swappiness {host.swappiness}", "sysctl -w vm.swappiness=0"
    if host.numa_balancing and len(survey.nodes) > 1:
        yield "NUMA balancing is on", "sysctl -w kernel.numa_balancing=0"
    recommended = survey.vendor.migration_cost_ns
    if recommended and host.migration_cost_ns not in (None, recommended):
        remedy = f"sysctl -w kernel.sched_migration_cost_ns={recommended}"
        yield f"the migration cost is {host.migration_cost_ns} ns", remedy
    if len(survey.cards) > 1 and host.shm_gib is not None and host.shm_gib < 1:
        yield f"/dev/shm has only {host.shm_gib * 1024:.0f} MiB", "give the container more shared memory"
    connections = max((case.concurrency or 0 for case in setting.deployment.matrix), default=0)
    if host.open_files is not None and 0 < host.open_files <= connections:
        yield f"{host.open_files} open files cannot hold {connections} requests", "raise `ulimit -Hn`"
