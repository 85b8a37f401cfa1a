"""The Kernel Inception Distance (Bińkowski et al., 2018)."""

import torch

_SUBSET_SIZE = 1000


def kernel_distance(generated: torch.Tensor, reference: torch.Tensor) -> dict[str, float]:
    """Mean and deviation of the unbiased MMD² over 100 random subsets of two N×D sets of features."""
    from torch_fidelity import metric_kid

    subset_size = min(_SUBSET_SIZE, len(generated), len(reference))
    found = metric_kid.kid_features_to_metric(
        generated, reference, kid_subset_size=subset_size, verbose=False
    )
    return {"kid": found[metric_kid.KEY_METRIC_KID_MEAN], "kid_std": found[metric_kid.KEY_METRIC_KID_STD]}
