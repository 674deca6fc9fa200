"""Which process of a distributed run this is, before any has joined the others, and what it may use."""

import os


def is_first_process() -> bool:
    """Whether this is the one that prints and writes: Lightning's rank zero, known before there is a trainer."""
    return all(os.environ.get(name, "0") == "0" for name in _launchers_ranks() or ("RANK", "NODE_RANK", "LOCAL_RANK"))


def ranks_start_together() -> bool:
    """Whether torchrun or srun started the run's processes. Otherwise the first starts the others when it is ready."""
    return bool(_launchers_ranks())


def _launchers_ranks() -> tuple[str, ...]:
    """In Lightning's order: torchrun may run inside srun, and a job named bash or interactive is a person's shell."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return ("RANK",)
    is_shell = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return ("SLURM_PROCID",) if os.environ.get("SLURM_NTASKS", "1") != "1" and not is_shell else ()


def usable_cores() -> int:
    """The cores that this process may run on. In a SLURM job they are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores_for_one_of(processes: int) -> int:
    """This process's share of the cores, among so many on its node. srun has shared them out already."""
    if _launchers_ranks() == ("SLURM_PROCID",) and (each := os.environ.get("SLURM_CPUS_PER_TASK")):
        return min(int(each), usable_cores())
    return usable_cores() // processes
