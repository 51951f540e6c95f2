"""Compile for sm_80 and sm_90 the launches that the interpreter recorded: python -m tests.gpu.build

No GPU is needed. It prints each kernel's registers, spills and shared memory, and fails if a kernel was never
launched, does not compile, or needs more shared memory than an Ampere card has.
"""

import argparse
import os
import pickle
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import nervure
from nervure._device import kernel

TARGETS = (80, 90)
MOST_SHARED = 99 * 1024  # for one block on sm_86 and sm_89, the least of any card that we support


class _Driver:
    """Triton keeps what it compiled by device, so each target stands as one."""

    target = TARGETS[0]

    def get_current_device(self):
        return self.target

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.target, 32)


def kernels():
    root = Path(nervure.__file__).parent
    for path in sorted([*root.glob("**/_gpu/*.py"), *root.glob("_device/*.py")]):
        import_module(".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"))
    return {each.name: each for each in kernel.declared}


def _value(kind, value):
    return getattr(torch, value) if kind == "tensor" else tl.dtype(value) if kind == "dtype" else value


def _as_bfloat16(x):
    if isinstance(x, tuple):
        return tuple(map(_as_bfloat16, x))
    return {"float16": "bfloat16", "fp16": "bf16"}.get(x, x) if isinstance(x, str) else x


def _traits(name, arguments, options):
    """What decides the code: the type of each tensor, and the value of each constant."""
    fixed = {x.name for x in kernels_by_name[name].jitted.params if x.is_constexpr}
    given = [*zip(kernels_by_name[name].jitted.arg_names, arguments, strict=False), *options]
    return frozenset(x for x in given if x[0] in fixed or x[1][0] == "tensor" or x[1][1] is None)


def chosen(launches, every):
    """Launches of one kernel that between them show each dtype and flag, and each largest size. Or all."""
    distinct = {_traits(*launch): launch for launch in sorted(launches, key=repr)}
    if every:
        return list(distinct.values())
    traits, largest = set().union(*distinct), {}
    for name, (_, value) in traits:
        if type(value) is int:
            largest[name] = max(value, largest.get(name, value))
    # bfloat16 stands for both halves, and float64 is left to the whole matrix.
    wanted = {x for x in traits if (type(x[1][1]) is not int or x[1][1] == largest[x[0]])}
    wanted = {x for x in wanted if x[1][1] not in ("float16", "fp16", "float64", "fp64")}
    picks = []
    while wanted:
        best = max(distinct, key=lambda each: len(each & wanted))
        picks.append(distinct[best])
        wanted -= best
    return picks


def compiled(launch, target):
    """Registers, bytes of spills and of shared memory, and whether it uses tensor cores. Or the error."""
    name, arguments, options = launch
    each, driver = kernels_by_name[name], _Driver()
    driver.target = target
    triton.runtime.driver.set_active(driver)
    try:
        built = each.jitted.warmup(
            *[_value(*x) for x in arguments],
            grid=(1,),
            enable_fp_fusion=each.fused,
            **{key: triton.MockTensor.wrap_dtype(_value(*x)) for key, x in options},
        )
    except Exception as error:
        return f"{name} for sm_{target} with {arguments} {options}:\n{error}\n{error.__cause__ or ''}"
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(built.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, spills = (int(re.search(rf"{key}:(\d+)", usage)[1]) for key in ("REG", "STACK"))
    return registers, spills, built.metadata.shared, bool(re.search(r"\b(wg)?mma\.", built.asm["ptx"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="compile only the kernels whose names hold this"
    )
    parser.add_argument("--every", action="store_true", help="each distinct launch, and not a covering few")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    asked = parser.parse_args()
    folder = Path(os.environ.get("NERVURE_TEST_LAUNCHES", "build/launches"))
    launches = {x for path in folder.glob("*.pickle") for x in pickle.loads(path.read_bytes())}
    launches |= set(map(_as_bfloat16, launches))
    names = [name for name in kernels_by_name if asked.pattern in name]
    picks = {name: chosen([x for x in launches if x[0] == name], asked.every) for name in names}
    failures = [f"{name} is launched by no test" for name in names if not picks[name]]
    print(f"{'Kernel':64} Target Builds Registers Spills Shared Tensor cores")
    with ProcessPoolExecutor(asked.jobs) as pool:
        jobs = {
            (name, sm): [pool.submit(compiled, x, sm) for x in picks[name]]
            for name in names
            for sm in TARGETS
        }
        for (name, target), futures in jobs.items():
            results = [future.result() for future in futures]
            failures += [x for x in results if isinstance(x, str)][:1]
            if results := [x for x in results if not isinstance(x, str)]:
                registers, spills, shared, cores = map(max, zip(*results, strict=True))
                figures = f"{len(results):6} {registers:9} {spills:6} {shared:6} {'yes' * cores}"
                print(f"{name.removeprefix('nervure.'):64} sm_{target}  {figures}", flush=True)
                if target < 90 and shared > MOST_SHARED:
                    failures.append(f"{name} needs {shared} bytes of shared memory")
    sys.exit("\n\n".join(failures) or None)


kernels_by_name = kernels()

if __name__ == "__main__":
    main()
