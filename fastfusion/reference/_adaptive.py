"""The Kalman filters of `Adaptive`, one sample and one filter at a time."""

import numpy as np

PIECE, SEVERITY, LEAK = 64, 0.05, 0.002


def _softmax(scores: np.ndarray) -> np.ndarray:
    powers = np.maximum(np.exp(scores - scores.max()), 2.0**-200)
    return powers / powers.sum()


def learn(
    filters: dict[str, np.ndarray],
    logs: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    noise: np.ndarray,
    memory: np.ndarray,
) -> dict[str, np.ndarray]:
    """The filters after the samples `logs` (n, 1 + L, c). The last axis of every other array runs over the filters."""
    state = {name: values.copy() for name, values in filters.items()}
    joint, start = len(state["means"]) - len(state["variances"]), np.arange(len(state["means"])) == 0
    lower = np.tril_indices(joint)
    for sample in np.flatnonzero(weights):
        state["seen"] += 1, weights[sample]
        count, total_weight = state["seen"]
        weight, truth = weights[sample] / (total_weight / count), columns[sample]
        features = np.vstack([logs[sample], np.eye(logs.shape[2])])
        for k, kept in enumerate(memory):
            state["losses"][k] -= weight * np.log(_softmax(state["earlier_means"][0, :, k] @ features)[truth])

            mean = start + kept * (state["means"][:, k] - start)
            covariance = np.empty((joint, joint))
            covariance[lower] = covariance.T[lower] = state["covariances"][:, k]
            covariance = kept**2 * covariance + np.diag(noise[:joint, k])
            variances = kept**2 * state["variances"][:, k] + noise[joint:, k]

            p = _softmax(mean @ features)
            gaps = features - (features @ p)[:, None]
            information = weight * (gaps * p) @ gaps.T
            covariance = np.linalg.inv(np.linalg.inv(covariance) + information[:joint, :joint])
            variances = 1 / (1 / variances + information.diagonal()[joint:])

            slope = gaps[:, truth]
            step = weight * np.append(covariance @ slope[:joint], variances * slope[joint:])
            state["means"][:, k] = mean + step / (1 + slope @ step)
            state["covariances"][:, k], state["variances"][:, k] = covariance[lower], variances
        if count % PIECE == 0:
            shares = _softmax(np.log(state["shares"]) - SEVERITY * state["losses"])
            state["shares"], state["losses"] = (1 - LEAK) * shares + LEAK / len(shares), np.zeros(len(shares))
            state["earlier_means"] = np.stack([state["earlier_means"][1], state["means"]])
    return state
