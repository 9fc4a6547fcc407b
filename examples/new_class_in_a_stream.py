"""
A drifting stream
=================

The energy drops when a new class enters a stream, and recovers as the map learns it.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from sksom import ReSTMap

X, y = load_digits(return_X_y=True)
rng = np.random.default_rng(0)
som = ReSTMap(random_state=0).fit(X[y != 0])

ARRIVAL = 30
energies = []
for step in range(150):
    share_of_zeros = 0.5 if step >= ARRIVAL else 0
    zeros = rng.choice(X[y == 0], int(100 * share_of_zeros))
    batch = np.vstack([zeros, rng.choice(X[y != 0], 100 - len(zeros))])
    energies.append(som.energy(batch).mean())  # before the map has seen the batch
    som.partial_fit(batch)

print(f"before: {np.mean(energies[:ARRIVAL]):.2f}")
print(f"when the zeros arrive: {energies[ARRIVAL]:.2f}")
print(f"at the end: {np.mean(energies[-10:]):.2f}")

plt.plot(energies)
plt.axvline(ARRIVAL, color="gray", linestyle="--", label="the digit 0 appears")
plt.xlabel("batch")
plt.ylabel("mean energy")
plt.legend()
plt.savefig("new_class_in_a_stream.png")
