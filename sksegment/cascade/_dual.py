"""Solve the dual of the soft-margin SVM by nested working sets.

A row's coefficient is its label (+1 or -1) times its Lagrange multiplier, so it lies between 0 and
the signed bound ``label * C``. Its residual is its label minus the decision value without the
intercept. The solver has converged when no row whose coefficient can increase has a residual more
than `tol` above that of a row whose coefficient can decrease: LIBSVM's criterion.

Each level optimises a working set of the most violating rows, and only then updates the other rows'
residuals, with one matrix product over the net change. The innermost level caches its kernel
matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from ._pairwise import compute_kernel_sums, fill_kernel_matrix, to_right_operand
from ._smo import MAX_ROWS, run_smo

_MIN_WORKING_SET_ROWS = 1024  # Smaller working sets cost more in overhead than they save.


class _DualProblem(NamedTuple):
    """A set of rows, with the state that the solver updates in place."""

    lifted: np.ndarray
    bounds: np.ndarray
    coefficients: np.ndarray
    residuals: np.ndarray

    def get_feasible_directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the coefficients that can increase and of those that can decrease."""
        upper = np.maximum(self.bounds, 0)
        lower = np.minimum(self.bounds, 0)
        return self.coefficients < upper, self.coefficients > lower

    def find_max_violating_pair(self) -> tuple[int, int]:
        """Return the pair of rows that violates the optimality conditions most."""
        can_increase, can_decrease = self.get_feasible_directions()
        top = np.where(can_increase, self.residuals, -np.inf).argmax()
        return int(top), int(np.where(can_decrease, self.residuals, np.inf).argmin())

    def compute_intercept(self) -> float:
        is_free = np.logical_and(*self.get_feasible_directions())
        return float(
            self.residuals[
                is_free if is_free.any() else list(self.find_max_violating_pair())
            ].mean()
        )


class DualSolver:
    """Solve binary problems, reusing one kernel cache of at most `cache_bytes`."""

    def __init__(self, cache_bytes: float, dtype: np.dtype, max_steps: int, device: str) -> None:
        self.capacity = int(np.clip(math.sqrt(cache_bytes / dtype.itemsize), 16, MAX_ROWS))
        self.cache = np.empty(0, dtype=dtype)
        self.max_steps = max_steps
        self.device = device
        self.steps = 0

    def solve_problem(
        self, lifted: np.ndarray, bounds: np.ndarray, tol: float
    ) -> tuple[np.ndarray, float]:
        """Return the coefficients and the intercept, for rows that are in random order."""
        self.steps = 0
        cached_rows = min(self.capacity, len(bounds))
        if len(self.cache) < cached_rows**2:
            self.cache = np.empty(cached_rows**2, dtype=self.cache.dtype)
        problem = _DualProblem(lifted, bounds, np.zeros(len(bounds)), np.sign(bounds))
        self._solve_working_sets(problem, tol)
        return problem.coefficients, problem.compute_intercept()

    def _solve_working_sets(self, problem: _DualProblem, tol: float) -> None:
        """Optimise the coefficients until the largest violation is at most `tol`."""
        while self.steps < self.max_steps:
            top, bottom = problem.find_max_violating_pair()
            gap = problem.residuals[top] - problem.residuals[bottom]
            if gap <= tol:
                return
            in_working_set, has_all_violators = self._select_working_set(problem)
            if in_working_set.all():
                self._solve_in_cache(problem, tol)
                continue
            subproblem = _DualProblem(*(array[in_working_set] for array in problem))
            solve = (
                self._solve_working_sets
                if len(subproblem.bounds) > self.capacity
                else self._solve_in_cache
            )
            # A tight tolerance is wasted while rows outside the working set still violate.
            solve(subproblem, tol if has_all_violators else max(tol, min(gap, 2) / 10))

            change = subproblem.coefficients - problem.coefficients[in_working_set]
            changed = np.flatnonzero(change)
            vectors = to_right_operand(subproblem.lifted[changed])
            sums = compute_kernel_sums(
                problem.lifted[~in_working_set], vectors, change[None, changed], self.device
            )
            problem.residuals[~in_working_set] -= sums[:, 0]
            problem.residuals[in_working_set] = subproblem.residuals
            problem.coefficients[in_working_set] = subproblem.coefficients

    def _select_working_set(self, problem: _DualProblem) -> tuple[np.ndarray, bool]:
        """Return a mask of the next working set, and whether it contains every violator."""
        n = len(problem.bounds)
        can_increase, can_decrease = problem.get_feasible_directions()
        is_free = can_increase & can_decrease
        # With this many free rows, an intermediate level could not hold them all.
        has_many_free = is_free.sum() > n / 3
        if n <= self.capacity and (has_many_free or n <= 2 * _MIN_WORKING_SET_ROWS):
            return np.ones(n, dtype=bool), True
        offsets = problem.residuals - problem.compute_intercept()
        violations = np.where(is_free, np.abs(offsets), np.where(can_increase, offsets, -offsets))
        if not problem.coefficients.any():
            # A random quarter gives a warm start that shows which rows lie near the margin.
            size = n // 4
            priorities = -np.arange(n, dtype=float)
        else:
            # The remaining capacity goes to the rows that are closest to becoming violators.
            requested_size = max(int(1.5 * (violations >= 0).sum()), _MIN_WORKING_SET_ROWS)
            size = self.capacity if has_many_free else min(requested_size, n // 2)
            priorities = np.where(is_free & (is_free.sum() < 0.7 * size), 1e300, violations)
        priorities[list(problem.find_max_violating_pair())] = np.inf
        in_working_set = np.zeros(n, dtype=bool)
        in_working_set[np.argpartition(priorities, -size)[-size:]] = True
        return in_working_set, violations[~in_working_set].max() <= 0

    def _solve_in_cache(self, problem: _DualProblem, tol: float) -> None:
        n = len(problem.bounds)
        kernel = self.cache[: n * n].reshape(n, n)
        fill_kernel_matrix(problem.lifted, self.device, kernel)
        # Subtracting the intercept puts the relevant residuals near 0, where rounding is smallest.
        intercept = problem.compute_intercept()
        offsets = (problem.residuals - intercept).astype(kernel.dtype)
        # Compiled code cannot be interrupted, so each call is limited to a few seconds.
        step_limit = min(10**9 // n, self.max_steps - self.steps)
        steps = run_smo(
            kernel, offsets, problem.coefficients, problem.bounds, 0.95 * tol, step_limit
        )
        self.steps += max(1, steps)
        problem.residuals[:] = offsets.astype(float) + intercept
