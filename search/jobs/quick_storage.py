"""Optuna's storage with fewer queries for each trial, which would be most of what a short one costs."""

import json
from collections.abc import Mapping
from typing import Any

import sqlalchemy
from optuna.distributions import distribution_to_json
from optuna.storages import InMemoryStorage, RDBStorage

_INSERT_CHOICE = sqlalchemy.text(
    "INSERT INTO trial_params (trial_id, param_name, param_value, distribution_json) "
    "VALUES (:id, :name, :value, :json)"
)
_SET_ATTRIBUTE = sqlalchemy.text(
    "INSERT INTO trial_user_attributes (trial_id, key, value_json) VALUES (:id, :name, :json) "
    "ON CONFLICT (trial_id, key) DO UPDATE SET value_json = excluded.value_json"
)


class MemoryStorage(InMemoryStorage):
    """Holds a study that is never stored, such as a dry run's."""

    def set_trial_user_attrs(self, trial_id: int, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            self.set_trial_user_attr(trial_id, name, value)


class QuickStorage(RDBStorage):
    def set_trial_user_attrs(self, trial_id: int, attributes: Mapping[str, Any]) -> None:
        """Store several of a running trial's attributes in one transaction."""
        rows = [{"id": trial_id, "name": name, "json": json.dumps(attributes[name])} for name in attributes]
        with self.engine.begin() as connection:
            connection.execute(_SET_ATTRIBUTE, rows)

    def _set_trial_attr_without_commit(
        self, session: Any, model_cls: Any, trial_id: int, key: str, value: Any
    ) -> None:
        """Store a new trial's attribute, without reading the trial back first."""
        if model_cls.__tablename__ == "trial_user_attributes":
            session.execute(_SET_ATTRIBUTE, {"id": trial_id, "name": key, "json": json.dumps(value)})
        else:
            super()._set_trial_attr_without_commit(session, model_cls, trial_id, key, value)

    def _set_trial_param_without_commit(self, *arguments: Any, **named: Any) -> None:
        """Store a new trial's choice, without checking it against earlier trials' a second time."""
        session, trial_id, name, value, distribution, *_ = arguments
        row = {"id": trial_id, "name": name, "value": value, "json": distribution_to_json(distribution)}
        session.execute(_INSERT_CHOICE, row)
