"""A training step's sums in whole-array operations, which the host need not wait for."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from sksom._backends.array.block_rows import BlockRows
from sksom._backends.array.blocks import BlockCodebook, DenseBlock, ManhattanBlock
from sksom._backends.array.energy import BlockEnergy
from sksom._backends.array.smoothing import Smoother, bands, extent_of
from sksom._backends.stored_rows import stays_sparse
from sksom._base.arrays import Arrays, Values, in_double, like, module_of
from sksom._model.activities import Moments
from sksom._model.energy import Objective, Sums, variance_share
from sksom._model.grid import Neighborhood


class Stage(NamedTuple):
    """What a step needs beside its batch, once it is on the device."""

    center: Values
    xp: Arrays
    smoother: Smoother
    probe: BlockRows  # a few rows of the batch


@dataclass(frozen=True)
class StepRows(BlockRows):
    stage: Stage | None = field(default=None, kw_only=True)

    def staged(
        self,
        prototypes: Values,
        batches: Sequence[Self],
        neighborhoods: Sequence[Neighborhood],
        *,
        widest: bool = False,
    ) -> list[Self]:
        center, xp = self.frame(prototypes, widest=widest)
        probes, count = [batch._probe() for batch in batches], len(batches)  # noqa: SLF001
        placed = xp.send(
            *(rows.inputs(xp.dtype) for rows in [*batches, *probes]),
            *(bands(neighborhood, xp.dtype) for neighborhood in neighborhoods),
        )
        staged = []
        for at, (batch, probe) in enumerate(zip(batches, probes, strict=True)):
            own, probed, matrices = placed[at::count]
            stage = Stage(center, xp, Smoother(*matrices), replace(probe, sent=probed))
            staged.append(replace(batch, sent=own, stage=stage))
        return staged

    def ordering_sums(self, prototypes: Values, objective: Objective) -> Sums:
        rows, probe, codebook, energy = self._begin(prototypes, objective, widest=False)
        xp, smoother = codebook.xp, energy.smoother

        def task(block: DenseBlock, shares: Values) -> tuple[Values, ...]:
            bmus, *moments = self.nearest(block, None if objective.approximate else shares)
            pulling, column = block.pulling(bmus), shares[:, None]
            parts = [column, pulling * column]
            parts += [block.observed * column] if self.has_missing else []
            stack = sparse.hstack if sparse.issparse(pulling) else xp.module.hstack
            return xp.sum_by(bmus, stack(parts), len(prototypes)), *moments

        by_bmu, *moments = rows.total(task, codebook, searching=True)
        loss, *sampled = _estimates(probe, energy, codebook, objective.approximate)
        # Squared distances let each BMU's rows be summed first and spread after.
        sums, width = smoother.spread(by_bmu), prototypes.shape[1]
        pulled = [sums[:, at : at + width] for at in range(1, sums.shape[1], width)]
        moments = sampled or moments
        return self._sums(
            prototypes, codebook, energy, moments, loss, [sums[:, 0]], *pulled
        )

    def energy_sums(self, prototypes: Values, objective: Objective) -> Sums:
        if objective.approximate and self._pulls_on_few(objective):
            return self._estimated_sums(prototypes, objective)
        soft = objective.beta is not None
        rows, _, codebook, energy = self._begin(prototypes, objective, widest=soft)
        xp = codebook.xp

        def task(block: DenseBlock, shares: Values) -> tuple[Values, ...]:
            distances = self.all_distances(block)
            moments = self.moments(distances, shares, xp)
            bmus, losses, share = energy.slopes(distances)
            strength = share
            if self.metric.root:
                xp.module.clip(distances, objective.floor, None, out=distances)
                strength = xp.module.divide(share, distances, out=distances)
            # Soft slopes may be negative, and a mass of their sizes bounds the steps.
            masses = [strength, abs(strength), abs(share)] if soft else [strength, share]
            if isinstance(block, ManhattanBlock):
                pulled = block.pulls_by_column(
                    share * shares[:, None], objective.floor, energy.reach
                )
            else:
                parts = [block.pulling(bmus)] + [block.observed] * self.has_missing
                pulled = tuple(((part * shares[:, None]).T @ strength).T for part in parts)
            return *moments, shares @ losses, *(part.T @ shares for part in masses), *pulled

        first, second, loss, *sums = rows.total(task, codebook)
        masses, pulled = sums[: 2 + soft], sums[2 + soft :]
        return self._sums(
            prototypes, codebook, energy, [first, second], loss, masses, *pulled
        )

    def _pulls_on_few(self, objective: Objective) -> bool:
        """Tell whether listing each row's neighbourhood beats products with all units."""
        plain = self.kind is DenseBlock and not stays_sparse(self.X)
        n_listed = math.prod(extent_of(objective.neighborhood))
        return plain and objective.beta is None and 4 * n_listed < len(objective.offsets)

    def _estimated_sums(self, prototypes: Values, objective: Objective) -> Sums:
        """Take for the energy's BMU the unit whose neighbourhood is nearest on average."""
        rows, probe, codebook, energy = self._begin(prototypes, objective, widest=False)
        xp, n_units, extent = (
            codebook.xp,
            len(prototypes),
            extent_of(objective.neighborhood),
        )
        smoothed = codebook.smoothed(energy.smoother, variance_share(self.metric))

        def task(block: DenseBlock, shares: Values) -> tuple[Values]:
            units, support = energy.smoother.listed_around(
                self.nearest(block)[0], extent, xp
            )
            values, mass = block.values[:, None], support * shares[:, None]
            support = mass[..., None]
            if self.metric.root:
                squared = ((values - codebook.points[units]) ** 2).sum(axis=2)
                mass = mass / (squared**0.5).clip(objective.floor)
            parts = [mass[..., None] * values, mass[..., None], support]
            pulls = xp.module.concatenate(parts, axis=2).reshape(-1, values.shape[2] + 2)
            return (xp.sum_by(units.ravel(), pulls, n_units),)

        row_size = math.prod(extent) * (prototypes.shape[1] + 2)
        (sums,) = rows.total(task, smoothed, row_size=row_size, searching=True)
        loss, *moments = _estimates(probe, energy, codebook, with_moments=True)
        masses = [sums[:, -2], sums[:, -1]]
        return self._sums(prototypes, codebook, energy, moments, loss, masses, sums[:, :-2])

    def _begin(
        self, prototypes: Values, objective: Objective, *, widest: bool
    ) -> tuple[Self, BlockRows, BlockCodebook, BlockEnergy]:
        """Return the batch and its probe on the device, the codebook and the energy."""
        if not (stage := self.stage):
            (rows,) = self.staged(
                prototypes, [self], [objective.neighborhood], widest=widest
            )
            return rows._begin(prototypes, objective, widest=widest)  # noqa: SLF001
        codebook = self.codebook(prototypes, stage.center, stage.xp)
        return self, stage.probe, codebook, BlockEnergy(objective, stage.xp, stage.smoother)

    def _sums(
        self,
        prototypes: Values,
        codebook: BlockCodebook,
        energy: BlockEnergy,
        moments: list[Values],
        loss: Values,
        masses: list[Values],
        toward: Values,
        *observed: Values,
    ) -> Sums:
        """Return a step's sums where the prototypes are.

        ``masses`` start with the sum of the strengths, and end with `mass` and `support`.
        """
        if observed and stays_sparse(self.X):
            observed = (observed[0] + masses[0][:, None],)
        toward -= (observed[0] if observed else masses[0][:, None]) * codebook.points
        small, large = [*moments, loss, *masses[-2:]], [toward, *observed]
        if module_of(prototypes) is np:
            fetched = codebook.xp.fetch(*small, *large)
            small = [in_double(part) for part in fetched[: len(small)]]
            large = [np.ascontiguousarray(part) for part in fetched[len(small) :]]
        (first, second, loss, *masses), (pull, *by_column) = (
            small,
            (like(part, prototypes) for part in large),
        )
        value = energy.common - in_double(loss) if energy.common else -loss
        return Sums(pull, masses[0], masses[-1], Moments(first, second), value, *by_column)


def _estimates(
    probe: BlockRows, energy: BlockEnergy, codebook: BlockCodebook, with_moments: bool
) -> Iterable[Values]:
    """Return the negated mean energy of rows that stand for a batch, and their moments."""
    xp = codebook.xp

    def task(block: DenseBlock, shares: Values) -> tuple[Values, ...]:
        distances = probe.metric.from_squared(block.squared(), xp.module)
        moments = probe.moments(distances, shares, xp) if with_moments else ()
        return shares @ xp.module.amin(energy.minus_c(distances), axis=1), *moments

    return probe.total(task, codebook)
