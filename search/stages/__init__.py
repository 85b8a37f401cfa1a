"""The stages that searches and comparisons are made of. `tournament.py` says what a stage is."""

from .promote import Promote
from .propose import Propose
from .seeds import Seeds
from .select import EnterBaselines, Pick, Select
from .train_on import TrainOn
from .tune_rates import TuneRates

__all__ = ["EnterBaselines", "Pick", "Promote", "Propose", "Seeds", "Select", "TrainOn", "TuneRates"]
