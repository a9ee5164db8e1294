"""From IR to machine code. This is the only file that touches LLVM."""

import ctypes
import functools
import pkgutil
from collections.abc import Mapping

import llvmlite
import llvmlite.binding as llvm

from unibayes.engine.forks import lock_across_forks
from unibayes_native.compiler import code_cache
from unibayes_native.compiler.codegen.ir import Module

_MODULES_KEPT = 128
# Allocating registers well takes quadratic time. Only a long Python loop gives code past this.
_MOST_LINES_OPTIMIZED = 25_000
_SOURCE = pkgutil.get_data(__name__, "jit.py")  # It sets LLVM's options.
_LOCK = lock_across_forks()
_RUN_MANY = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 3)


class ObjectCode:
    """Compiled functions, loaded. They live as long as this does."""

    def __init__(self, code: bytes) -> None:
        with _LOCK:
            # An engine needs a module to start from, and would take milliseconds to compile it.
            empty = llvm.parse_assembly("", llvm.create_context())
            self._engine = llvm.create_mcjit_compiler(
                empty, _target().create_target_machine(jit=True)
            )
            self._engine.remove_module(empty)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address("run")


class MachineCode(ObjectCode):
    """A program's `run` and `run_many`, compiled here unless an earlier process has left them."""

    def __init__(self, text: str) -> None:
        key = repr((_SOURCE, host(), text)).encode()
        if (code := code_cache.recall(key)) is None:
            code_cache.keep(key, code := _program_code(text))
        super().__init__(code)
        self.run_many = _RUN_MANY(self._engine.get_function_address("run_many"))


def _program_code(text: str) -> bytes:
    machine = _target_machine(is_optimizing=text.count("\n") <= _MOST_LINES_OPTIMIZED)
    module = _parsed(text, machine)
    # The IR is already fused and in vectors; of LLVM's passes it needs only registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
    return machine.emit_object(module)


def object_code(source: Module) -> bytes:
    """Optimised machine code for a module's function `run`, to be kept in a file."""
    with _LOCK:
        module = _parsed(str(source), machine := _target_machine())
        tuning = llvm.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_unrolling = tuning.loop_vectorization = False
        builder = llvm.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(module, builder)
        return machine.emit_object(module)


def host() -> tuple[str, ...]:
    """All that machine code depends on, besides its source."""
    with _LOCK:
        return llvmlite.__version__, llvm.get_process_triple(), *_processor()


def add_symbols(symbols: Mapping[str, int]) -> None:
    """Let code that is loaded from now on call these addresses by name."""
    for name, address in symbols.items():
        llvm.add_symbol(name, address)


def _parsed(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return module


def _target_machine(is_optimizing: bool = True) -> llvm.TargetMachine:
    name, features = _processor()
    return _target().create_target_machine(name, features, opt=2 if is_optimizing else 0, jit=True)


def _target() -> llvm.Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple())


@functools.cache
def _processor() -> tuple[str, str]:
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


_from_text = functools.lru_cache(maxsize=_MODULES_KEPT)(MachineCode)


def load(module: Module) -> MachineCode:
    """A module's machine code. The text holds no data, so new data finds it already compiled."""
    with _LOCK:
        add_symbols(module.symbols)
        return _from_text(str(module))
