"""Describes `--task caption`: its settings, their defaults, and how it is scored."""

from dataclasses import asdict, dataclass
from typing import Any

from ganforge.config.descriptors import TaskDescriptor
from ganforge.config.option import Group, Values, names, option
from ganforge.protocol import AnyProtocol

RECIPE: Values = {
    "dataset": "folder",
    # The captions say which images are for training.
    "split": "all",
    "img_size": 224,
    "feature_extractor": "resnet18",
    "gf_dim": 256,
    "df_dim": 256,
    "latent_dim": 32,
    "max_iter": 20000,
    "val_iter": 1000,
    "num_eval_imgs": 5000,
    "g_lr": 0.001,
    "d_lr": 0.001,
    "beta1": 0.9,
    "beta2": 0.999,
    "clip_grad": 5.0,
    "ema_mode": "beta",
    "ema_warmup": 0.05,
}


@dataclass(frozen=True)
class CaptionDataSettings(Group):
    """Captions"""

    captions: str | None = option(None, "COCO or Karpathy JSON, a Flickr token file, or CSV", path=True)
    val_captions: str | None = option(None, "captions of other images in --data_path, to score on", path=True)
    val_share: float = option(
        0.05, "without those, the share of images held out; 0 scores on training images", least=0, below=1
    )


@dataclass(frozen=True)
class CaptionModelSettings(Group):
    """Caption networks (also --gf_dim, --df_dim, --latent_dim and --feature_extractor)"""

    role = "networks"
    max_words: int = option(16, "words in the longest caption; longer ones are cut", least=1, most=64)
    vocab_size: int = option(10000, "most words in the vocabulary", least=1, most=100000)
    min_word_count: int = option(1, "rarer words are left out of the vocabulary", least=1)


@dataclass(frozen=True)
class CaptionRecipeSettings(Group):
    """The phases of caption training"""

    role = "recipe"
    likelihood_iter: float = option(
        0.6, "steps of likelihood training; below 1, a share of the run", least=0, fixed=True
    )
    evaluator_iter: float = option(
        0.15, "steps that then train the evaluator alone, likewise", least=0, fixed=True
    )
    policy_lr: float = option(0.00005, "the decoder's learning rate in the remaining steps", least=0)
    rollouts: int = option(4, "completions that estimate each word's reward", least=1, most=64)


@dataclass(frozen=True)
class CaptionProtocol(AnyProtocol):
    """Names the scored images by a hash of their captions. The encoder is the model's, so it is absent."""

    references: str
    num_images: int
    held_out: bool

    def to_dict(self) -> dict[str, Any]:
        return {"task": "caption", **asdict(self)}

    def label(self, metric: str = "bleu") -> str:
        return "BLEU" if metric == "bleu" else metric

    def describe(self) -> str:
        images = "held-out images" if self.held_out else "training images, which shows fit alone"
        return (
            f"corpus BLEU-4 (sacreBLEU; lower case, no punctuation) of one greedy caption for each of "
            f"{self.num_images:,} {images} ({self.references[:8]})"
        )


class Captioning(TaskDescriptor):
    implementation, command = "CaptionTask", "caption"
    options = (CaptionDataSettings, CaptionModelSettings, CaptionRecipeSettings)
    protocol = CaptionProtocol
    # The image encoder is one of its networks.
    tied_to_weights = ("feature_extractor", "extractor_size", "extractor_weights")
    recipe = RECIPE
    networks_read = ("gf_dim", "df_dim", "latent_dim", *names(CaptionModelSettings))
    phases_read = tuple(names(CaptionRecipeSettings))


TASK = Captioning()
