"""The environment variables of a job's process, where the operator has not set them."""

# By default glibc returns each large tensor's pages to the system, and faults them in again at
# the next step. That is 40% of a small model's time on a CPU.
KEEP_FREED_MEMORY = ":".join(
    f"glibc.malloc.{setting}"
    for setting in (
        "mmap_max=0",
        "trim_threshold=4000000000",
        "tcache_count=0",
        "mxfast=0",
        "hugetlb=1",
    )
)
JOB_DEFAULTS = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TQDM_DISABLE": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "PYTHONUNBUFFERED": "1",
    "GLIBC_TUNABLES": KEEP_FREED_MEMORY,
}
