"""Run chains in slices, on threads or on an executor.

Between slices Python gets a turn, for the progress bar, Ctrl-C and the checkpoint. The chain that
is furthest behind goes next, so an interrupted run has about as many draws in each. A chain's draws
do not depend on where its slices fall, or where they run.
"""

import functools
import heapq
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from unibayes.engine import ONE_BLAS_THREAD, Context, Draws, Snapshot
from unibayes.errors import InferenceError
from unibayes.language import Model
from unibayes_native.compiler.sharded import idle_cores
from unibayes_native.mcmc.chain import Chain
from unibayes_native.mcmc.checkpointing import Keeper, stored_starts
from unibayes_native.target import Target, target_of

_SLICE_NANOSECONDS = 2e7
_SECONDS_IN_A_TASK = 4.0
_FARTHEST = -1e12

NewChain = Callable[..., Chain]
"""From a target, the request, a packed starting point, a generator and any more arguments."""
Builder = Callable[[np.ndarray, np.random.Generator], Chain]
Kept = tuple[np.ndarray, dict[str, np.ndarray]]
Free = Collection[str] | None


def sample(
    new_chain: NewChain, model: Model, request: Any, context: Context, free: Free = None, *more: Any
) -> Draws:
    """Run `request.chains` chains on a model. Only the `free` latents get coordinates."""
    target, rngs = target_of(model, free), context.generators(request.chains)
    fresh = target.initial_states(rngs, context.init, context.starts)
    starts = stored_starts(context.checkpoint, np.stack([_within_reach(target, x) for x in fresh]))
    build = functools.partial(_build, new_chain, model, free, request, more)
    chains = list(map(build, starts, rngs))
    keeper = context.checkpoint and Keeper(context.checkpoint, context.seed, target, starts, chains)
    if not keeper and context.paused is not None:
        for chain, shorter in zip(chains, context.paused, strict=False):
            chain.restore(shorter.snapshot(0))
        context.paused[:] = chains
    elsewhere = functools.partial(_advance_a_copy, build, _SECONDS_IN_A_TASK)

    def advance(i: int) -> None:
        chain, before = chains[i], chains[i].done
        if context.executor is None:
            chain.advance(_SLICE_NANOSECONDS)
        else:  # The warm-up learns from its own rows, and after it no row is needed.
            task = starts[i], chain.snapshot(0 if before < chain.tune else before)
            chain.restore(*context.map(elsewhere, [task]))
        context.progress.advance(chain.done - before)
        if keeper:
            keeper.save_if_due(i)

    with (
        ONE_BLAS_THREAD,
        context.progress.task(f"{model.name}: {request.name}", sum(c.total for c in chains)),
    ):
        context.progress.advance(sum(chain.done for chain in chains))
        threads = context.cores if context.executor is None else len(chains)
        _take_turns(chains, advance, threads, context.cancelled)
    if keeper:
        for i in range(len(chains)):
            keeper.save(i)
    kept = [(chain.positions, chain.stats) for chain in chains if len(chain.positions)]
    if not kept:
        raise KeyboardInterrupt
    return _as_draws(target, kept, interrupted=any(chain.done < chain.total for chain in chains))


def _build(
    new_chain: NewChain,
    model: Model,
    free: Free,
    request: Any,
    more: tuple,
    start: np.ndarray,
    rng: np.random.Generator,
) -> Chain:
    return new_chain(target_of(model, free), request, start, rng, *more)


def _within_reach(target: Target, start: np.ndarray) -> np.ndarray:
    """Optimise from a start so far out that rounding would drown every difference in density."""
    program, size = target.gradient_program, target.size
    if not size or program(start)[0] > _FARTHEST:
        return start
    from scipy.optimize import minimize

    def cost(u: np.ndarray) -> tuple[float, np.ndarray]:
        out = program(np.append(u, start[size:]))
        return (-out[0], -out[1:]) if np.isfinite(out).all() else (np.inf, np.zeros(size))

    def stop_when_near(intermediate_result: Any) -> None:
        if -intermediate_result.fun > _FARTHEST:
            raise StopIteration

    options = {"maxiter": 200, "maxls": 60, "ftol": 0}
    found = minimize(
        cost, start[:size], jac=True, method="L-BFGS-B", callback=stop_when_near, options=options
    )
    return np.append(found.x, start[size:])


def _advance_a_copy(build: Builder, seconds: float, task: tuple[np.ndarray, Snapshot]) -> Snapshot:
    """A task for an executor. It is short, so a worker that dies loses little."""
    start, snapshot = task
    with ONE_BLAS_THREAD:
        chain = build(start, np.random.default_rng(0))
        chain.restore(snapshot)
        end = time.monotonic() + seconds
        chain.advance(_SLICE_NANOSECONDS)
        while chain.done < chain.total and time.monotonic() < end:
            chain.advance(_SLICE_NANOSECONDS)
    return chain.snapshot(snapshot.done)


def _take_turns(
    chains: list[Chain], advance: Callable[[int], None], threads: int, cancelled: threading.Event
) -> None:
    waiting = [(chain.done, i) for i, chain in enumerate(chains) if chain.done < chain.total]
    heapq.heapify(waiting)
    lock = threading.Lock()

    @idle_cores(max(threads // len(chains) - 1, 0))
    def work() -> None:
        while not cancelled.is_set():
            with lock:
                if not waiting:
                    return
                _, i = heapq.heappop(waiting)
            try:
                advance(i)
            except BaseException as error:
                if isinstance(error, InferenceError) and cancelled.is_set():
                    return  # The wait for an executor was given up, and the chain is as it was.
                cancelled.set()
                raise
            if chains[i].done < chains[i].total:
                with lock:
                    heapq.heappush(waiting, (chains[i].done, i))

    workers = []
    with ThreadPoolExecutor(threads) as pool:
        try:
            workers += [pool.submit(work) for _ in range(min(threads, len(chains)))]
            while wait(workers, timeout=0.2).not_done:  # A wait without end is deaf on Windows.
                pass
        except KeyboardInterrupt:
            cancelled.set()
    for worker in workers:
        worker.result()


def _as_draws(target: Target, kept: list[Kept], interrupted: bool) -> Draws:
    count = min(len(positions) for positions, _ in kept)
    x = np.stack([positions[:count] for positions, _ in kept])
    stats = {name: np.stack([columns[name][:count] for _, columns in kept]) for name in kept[0][1]}
    values, log_jacobian = target.unpack(x)
    return Draws(values, stats | {"lp": stats["lp"] - log_jacobian}, interrupted=interrupted)
