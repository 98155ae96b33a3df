"""What `kernel.get_profiler()` returns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..targets.kernel import CompiledKernel
from .closeness import Run, assert_close, paired_results, says_no
from .flaws import Flaws
from .supply import TensorSupplyType, copies, for_reference, make_inputs
from .timing import do_bench, predict, say_if_predicted, summarise


class Profiler:
    """Checks and times a kernel, on inputs that are given or made up. Given inputs are never changed."""

    def __init__(self, kernel: CompiledKernel, supply_type: TensorSupplyType = TensorSupplyType.Auto) -> None:
        if not isinstance(supply_type, TensorSupplyType):
            raise TypeError(f"the supply type must be a tilelang.TensorSupplyType, not {supply_type!r}")
        self.func, self.supply_type = kernel, supply_type

    def __call__(self, *inputs: Any) -> Any:
        return self.func(*inputs)

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 0.01,
        rtol: float = 0.01,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        """Feeds the kernel and the reference the same inputs. `max_mismatched_ratio` of the elements may differ."""
        inputs = self._get_inputs() if input_tensors is None else input_tensors
        ours, theirs = Run.of(self.func, inputs), Run.of(reference_program, inputs)
        unchanged = Flaws.of(self.func, inputs, ours).unchanged
        for name, actual, expected in paired_results(self.func.signature, inputs, ours, theirs):
            assert_close(actual, expected, rtol, atol, max_mismatched_ratio, name=name, unchanged=unchanged.get(name))

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        manual_check_prog: Callable[[list[Any], list[Any]], Any] | None = None,
    ) -> None:
        """As `assert_allclose`, but `manual_check_prog` compares the two lists of results, and raises."""
        if manual_check_prog is None:
            raise TypeError("manual_assert_close needs a manual_check_prog; or else use assert_allclose")
        inputs = self._get_inputs() if input_tensors is None else input_tensors
        ours, theirs = Run.of(self.func, inputs), Run.of(reference_program, inputs)
        pairs = list(paired_results(self.func.signature, inputs, ours, theirs))
        if says_no(manual_check_prog([actual for _, actual, _ in pairs], [expected for _, _, expected in pairs])):
            raise AssertionError("manual_check_prog returned False")

    def assert_consistent(self, repeat: int = 10) -> None:
        """Runs the kernel again and again on the same inputs. Blocks that race give results that differ."""
        inputs = make_inputs(self.func.signature, self.supply_type)
        first = Run.of(self.func, inputs)
        for number in range(repeat):
            for name, actual, expected in paired_results(self.func.signature, inputs, Run.of(self.func, inputs), first):
                # Atomic sums may differ in their last digits.
                assert_close(actual, expected, 1e-5, 1e-8, 0, name=f"{name}, in repeat {number + 1},")

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return (func or self.func)(*self._get_inputs())

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: Sequence[Any] | None = None,
        backend: str = "event",
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
        dynamic_symbolic_constraints: Mapping[str, float] | None = None,
        device: Any = None,
        early_stop_baseline: float | None = None,
    ) -> Any:
        """`tilelang.profiler.do_bench` of the kernel, or of `func`, on the kernel's inputs."""
        timed = self.func if func is None else func
        if input_tensors is not None:
            inputs = copies(input_tensors)
        elif isinstance(timed, CompiledKernel):
            inputs = make_inputs(self.func.signature, self.supply_type, dynamic_symbolic_constraints)
        else:
            inputs = self._get_inputs(dynamic_symbolic_constraints=dynamic_symbolic_constraints)
        if isinstance(timed, CompiledKernel) and timed.is_simulated:  # nothing needs the results, so nothing runs
            latency = predict(timed, inputs)
            say_if_predicted(latency)
            return summarise([latency], return_mode, quantiles)
        settings = warmup, rep, n_warmup, n_repeat, quantiles, backend, return_mode
        return do_bench(lambda: timed(*inputs), *settings, early_stop_baseline=early_stop_baseline)

    def _get_inputs(self, *, dynamic_symbolic_constraints: Mapping[str, float] | None = None) -> list[Any]:
        """Existing programs call this, in spite of its name."""
        return for_reference(make_inputs(self.func.signature, self.supply_type, dynamic_symbolic_constraints))
