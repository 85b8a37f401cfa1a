"""Scores that others have published. They are shown apart and never ranked with ours."""

from ganforge.leaderboard.cells import Column

TITLE = "Published figures (quoted, not reproduced)"
CAVEAT = (
    "Inception scores from each source's own protocol and full training. "
    "They cannot be compared with the measured tables. STL-10 is at 48 px."
)

# model, CIFAR-10 IS and FID, STL-10 IS and FID, source
_FIGURES = (
    ("MMD-AdversarialNAS", 9.62, 5.83, 11.60, 12.91, "MMD-AdversarialNAS README (six seeds: 6.11 ± 0.51)"),
    ("TransGAN", 9.02, 9.26, 10.43, 18.28, "MMD-AdversarialNAS README"),
    ("EAGAN", 8.81, 9.91, 10.44, 22.18, "the EAGAN paper's abstract"),
    ("AdversarialNAS", 8.74, 10.87, 9.63, 26.98, "MMD-AdversarialNAS README; the paper's abstract"),
    ("AutoGAN", 8.55, 12.42, 9.16, 31.01, "VITA-Group/AutoGAN README"),
    ("SNGAN, 50k real and 50k generated", 7.97, 16.77, 8.04, 39.56, "kwotsin/mimicry README"),
    ("SNGAN, 10k real and 5k generated", 8.22, 21.7, 9.10, 40.1, "VITA-Group/AutoGAN README"),
    ("WGAN-GP", 7.33, 22.29, 8.55, 43.01, "kwotsin/mimicry README"),
)


def columns() -> list[Column]:
    models, *scores, sources = map(list, zip(*_FIGURES, strict=True))
    headings = (("CIFAR-10 IS", -1), ("CIFAR-10 FID", 1), ("STL-10 IS", -1), ("STL-10 FID", 1))
    figures = [
        Column(heading, [f"{value:g}" for value in values], values, sign)
        for (heading, sign), values in zip(headings, scores, strict=True)
    ]
    return [Column("model", models), *figures, Column("source", sources)]
