"""Measurement of time, memory and solution quality, with Markdown reports."""

import gc
import multiprocessing
import os
import pickle
import platform
import re
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

# A longer run is not repeated, because import time and noise are negligible in it.
SLOW_SECONDS = 15


@dataclass(frozen=True)
class Implementation:
    """One way to solve a case. `run(data)` is timed and must be picklable.

    `quality(output, data)` is not timed. If `timeout_seconds` is set, `run` is called once, in a
    subprocess that is terminated at the timeout.
    """

    name: str
    run: Callable[[Any], Any]
    quality: Callable[[Any, Any], Mapping[str, float]]
    timeout_seconds: float | None = None


@dataclass(frozen=True)
class Result:
    """The measurements of one implementation. If not `finished`, `seconds` is a lower bound."""

    seconds: float
    peak_megabytes: float | None
    quality: Mapping[str, float]
    finished: bool = True

    @property
    def bound_prefix(self) -> str:
        return "" if self.finished else "over "


Results = Mapping[str, Result]
# A target returns its description and whether it is met, or None if the baseline timed out.
Target = Callable[[Results], tuple[str, bool] | None]


@dataclass(frozen=True)
class Case:
    """An input and its implementations. Times are reported relative to the first one."""

    title: str
    create_data: Callable[[], Any]
    implementations: Sequence[Implementation]
    targets: Sequence[Target] = ()


def measure_case(case: Case, repeats: int, memory: bool) -> Results:
    data = case.create_data()
    repeatable = [
        implementation
        for implementation in case.implementations
        if not implementation.timeout_seconds
    ]
    results = measure_interleaved(repeatable, data, repeats, memory)
    return {
        implementation.name: results.get(implementation.name)
        or measure_with_timeout(implementation, data)
        for implementation in case.implementations
    }


def measure_interleaved(
    implementations: Sequence[Implementation], data: Any, repeats: int, memory: bool
) -> Results:
    """Return median times after a warm-up. Runs alternate, so that load affects all equally."""
    durations, quality = {}, {}
    for implementation in implementations:
        seconds, output = time_run(implementation.run, data)
        durations[implementation.name] = [seconds] if seconds > SLOW_SECONDS else []
        quality[implementation.name] = implementation.quality(output, data)
        del output
    fast_implementations = [
        implementation for implementation in implementations if not durations[implementation.name]
    ]
    for implementation in fast_implementations * repeats:
        durations[implementation.name].append(time_run(implementation.run, data)[0])
    return {
        implementation.name: Result(
            statistics.median(durations[implementation.name]),
            measure_peak_memory(implementation, data) if memory else None,
            quality[implementation.name],
        )
        for implementation in implementations
    }


def measure_with_timeout(implementation: Implementation, data: Any) -> Result:
    with multiprocessing.get_context("spawn").Pool(1) as process:
        # Unpickling the function imports its module, which must not count towards the timeout.
        process.apply(callable, (implementation.run,))
        pending_result = process.apply_async(time_run, (implementation.run, data))
        try:
            seconds, output = pending_result.get(implementation.timeout_seconds)
        except multiprocessing.TimeoutError:
            return Result(implementation.timeout_seconds, None, {}, finished=False)
    return Result(seconds, None, implementation.quality(output, data))


def time_run(run: Callable[[Any], Any], data: Any) -> tuple[float, Any]:
    gc.collect()
    start = time.perf_counter()
    output = run(data)
    return time.perf_counter() - start, output


def measure_peak_memory(implementation: Implementation, data: Any) -> float:
    """Return the peak resident size, in MB, of a new process that loads `data` and runs once."""
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump((implementation.run, data), file, protocol=5)
        file.flush()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(run_and_read_peak, file.name).result() / 1e6


def run_and_read_peak(path: str) -> int:
    with open(path, "rb") as file:
        run, data = pickle.load(file)
    run(data)
    unit = 1 if sys.platform == "darwin" else 1024
    # Linux carries ru_maxrss over from the parent process; VmHWM starts afresh.
    peak_size = read_system_value("/proc/self/status", r"VmHWM:\s*(\d+)")
    peak_size = peak_size or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return unit * max(int(peak_size), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


def read_system_value(path: str, pattern: str) -> str | None:
    match = re.search(pattern, Path(path).read_text()) if Path(path).exists() else None
    return match[1] if match else None


def describe_machine(packages: Sequence[str]) -> str:
    processor = read_system_value("/proc/cpuinfo", r"model name\s*:\s*(.+)") or platform.machine()
    core_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    gigabytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    try:
        versions = ", ".join(f"{package} {version(package)}" for package in packages)
    except PackageNotFoundError as error:
        sys.exit(f"{error.name} is missing. See the installation steps in docs/benchmarks.md.")
    return (
        f"{processor}, {core_count} cores, {gigabytes:.0f} GB, {platform.system()}. "
        f"Python {platform.python_version()}, {versions}."
    )


def expect_speedup(name: str, baseline: str, factor: float) -> Target:
    def check_target(results: Results) -> tuple[str, bool]:
        ratio = results[baseline].seconds / results[name].seconds
        claim = f"{name} at least {factor:g}x as fast as {baseline}"
        return f"{claim} ({results[baseline].bound_prefix}{ratio:.1f}x)", ratio >= factor

    return check_target


def expect_time_at_most(
    name: str, baseline: str, factor: float = 1, plus_seconds: float = 0
) -> Target:
    def check_target(results: Results) -> tuple[str, bool]:
        seconds, limit = results[name].seconds, factor * results[baseline].seconds + plus_seconds
        margin = f" plus {plus_seconds:g} s" if plus_seconds else ""
        claim = f"{name} in at most {factor:g}x the time of {baseline}{margin}"
        return f"{claim} ({seconds:.3g} s against {limit:.3g} s)", seconds <= limit

    return check_target


def expect_linear_scaling(small: str, large: str) -> Target:
    """Return a target for two implementations, where `large` has ten times the rows of `small`."""

    def check_target(results: Results) -> tuple[str, bool]:
        small_result, large_result = results[small], results[large]
        time, memory = (
            large_result.seconds / small_result.seconds,
            (large_result.peak_megabytes or 0) / (small_result.peak_megabytes or 1),
        )
        figures = f"{time:.1f}x" + (f" and {memory:.1f}x" if memory else "")
        claim = f"{large} in at most 12x the time and 10x the memory of {small} ({figures})"
        return claim, time <= 12 and memory <= 10

    return check_target


def expect_memory_under(name: str, megabytes: float) -> Target:
    def check_target(results: Results) -> tuple[str, bool]:
        claim, peak = f"{name} under {megabytes:,.0f} MB", results[name].peak_megabytes
        return (f"{claim} (not measured)", False) if peak is None else (claim, peak < megabytes)

    return check_target


def expect_no_worse(name: str, baseline: str, quality: str, tolerance: float) -> Target:
    def check_target(results: Results) -> tuple[str, bool] | None:
        if not results[baseline].finished:
            return None
        difference = results[name].quality[quality] - results[baseline].quality[quality]
        return (
            f"{quality} of {name} at least that of {baseline} ({difference:+.1e})",
            difference >= -tolerance,
        )

    return check_target


def expect_equal_quality(name: str, baseline: str, quality: str, tolerance: float) -> Target:
    def check_target(results: Results) -> tuple[str, bool] | None:
        if not results[baseline].finished:
            return None
        error = results[name].quality[quality] / results[baseline].quality[quality] - 1
        claim = f"{quality} of {name} equal to that of {baseline} ({error:+.1e}, relative)"
        return claim, abs(error) <= tolerance

    return check_target


def expect_optimal(name: str) -> Target:
    """Return a target that the quality value `proved`, the fraction proved optimal, is 1."""
    return lambda results: (f"{name} proves its optimum", results[name].quality["proved"] == 1)


def format_report(title: str, results: Results, verdicts: Mapping[str, bool]) -> str:
    qualities = list(dict.fromkeys(name for result in results.values() for name in result.quality))
    first = next(iter(results.values()))
    rows = [
        [
            name,
            f"{result.bound_prefix}{result.seconds:.3g}",
            f"{result.bound_prefix}{result.seconds / first.seconds:.1f}x",
            "" if result.peak_megabytes is None else f"{result.peak_megabytes:,.0f}",
            *(f"{result.quality[key]:.7g}" if key in result.quality else "" for key in qualities),
        ]
        for name, result in results.items()
    ]
    table = format_markdown_table(["", "seconds", "relative time", "peak MB", *qualities], rows)
    notes = "".join(
        f"- {'Met' if met else '**Missed**'}: {claim}\n" for claim, met in verdicts.items()
    )
    return "\n".join(filter(None, [f"### {title}\n", table, notes]))


def format_markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    alignment = ["---", *["--:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, alignment, *rows])
