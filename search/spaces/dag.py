"""AdversarialNAS's and EAGAN's cells: small graphs with an operation on each edge."""

from optuna.trial import BaseTrial

from models_search.genotypes import ADVERSARIAL_NAS_G, EAGAN_D, EAGAN_G

from .base import Space, Tokens, Values, gentle_recipe, width

_EDGE = {"none": 0, "identity": 1, "conv1": 2, "conv3": 3, "dilated3": 5, "conv5": 4, "dilated5": 6}
_UP = {"nearest": 0, "bilinear": 1, "deconv": 2}
_DOWN = {"average": 0, "max": 1, "conv3": 2, "dilated3": 4, "conv5": 3, "dilated5": 5}
_EDGES = {f"c{edge}": _EDGE for edge in range(5)}
_IDENTITY = _EDGE["identity"]

_GENERATOR = Tokens(
    {
        f"g{n}_{name}": options
        for n in (1, 2, 3)
        for name, options in ({"up0": _UP, "up1": _UP} | _EDGES).items()
    }
)
# The first cell always halves. A later one keeps its size if its first branch says so.
_DISCRIMINATOR = Tokens(
    {
        f"d{n}_{name}": options
        for n in (1, 2, 3)
        for name, options in (
            _EDGES | {"down0": _DOWN | ({"keep": -1} if n > 1 else {}), "down1": _DOWN}
        ).items()
    }
)


def _rows(tokens: list[int]) -> list[list[int]]:
    return [tokens[start : start + 7] for start in (0, 7, 14)]


class DagSpace(Space):
    """A node that the choices leave without input gets an identity edge, so every proposal builds."""

    def generator(self, trial: BaseTrial) -> Values:
        rows = _rows(_GENERATOR.suggest(trial))
        for row in rows:
            if not any(row[2:4]):
                row[2] = _IDENTITY
            if not any(row[4:]):
                row[6] = _IDENTITY
        arch = [token for row in rows for token in row]
        return {"gen_model": "dag_gan", "arch": arch} | width(trial, "gf_dim", self.settings.g_widths)

    def discriminator(self, trial: BaseTrial) -> Values:
        rows = _rows(_DISCRIMINATOR.suggest(trial))
        for row in rows:
            c0, c1, c2, c3, c4 = row[:5]
            if not (c1 or c4 or (c0 and (c2 or c3))):
                row[1] = _IDENTITY
            if row[5] == -1:
                row[6] = -1
        values = {"dis_model": "dag_gan", "dis_arch": [token for row in rows for token in row]}
        return values | {"d_spectral_norm": True} | width(trial, "df_dim", self.settings.d_widths)

    def published(self) -> list[Values]:
        any_second_branch = [
            0 if index % 7 == 6 and token == -1 else token for index, token in enumerate(EAGAN_D)
        ]
        discriminator = _DISCRIMINATOR.choices_of(any_second_branch)
        return [_GENERATOR.choices_of(genotype) | discriminator for genotype in (ADVERSARIAL_NAS_G, EAGAN_G)]

    def baselines(self) -> dict[str, Values]:
        models = {"gen_model": "dag_gan", "dis_model": "dag_gan", "d_spectral_norm": True}
        return {"EAGAN": models | gentle_recipe(self.settings) | {"arch": EAGAN_G, "dis_arch": EAGAN_D}}
