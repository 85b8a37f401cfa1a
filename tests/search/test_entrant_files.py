import logging
from pathlib import Path

import yaml

from ganforge.config.record import stored
from ganforge.config.resolve import resolve
from ganforge.search.compare.entrants import read_entrants


def test_a_runs_config_as_an_entrant_names_only_the_settings_that_it_changed(caplog):
    spec = resolve({"gen_model": "dcgan", "img_size": 16, "exp_name": "mine", "val_iter": 5})
    Path("config.yaml").write_text(yaml.safe_dump(stored(spec)))
    with caplog.at_level(logging.INFO):
        read_entrants(["config.yaml"])
    assert caplog.messages[-1].endswith("only as flags: --img_size, --val_iter.")
