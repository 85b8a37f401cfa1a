"""Agrees among a team's nodes which of them train a job.

The first node claims a job that takes every device, and puts an invitation in its record. The others then
join it as ranks. Each node holds a lock of the study to show that it is alive.
"""

import dataclasses
import uuid

from ganforge import clock
from ganforge.errors import Killed

from ..tournament import Tournament
from .database import Locks
from .job import History, Job
from .team import ONE_DEVICE, Team

# Nodes that start together may take this much longer than each other to open the study.
_SECONDS_TO_GATHER = 60.0


class Teamwork:
    def __init__(self, team: Team, locks: Locks) -> None:
        self.team, self._locks = team, locks
        self._gathered_by = clock.now() + _SECONDS_TO_GATHER
        self._accepted: set[str] = set()
        if team.nodes > 1:
            with locks.holding("trials"):
                locks.acquire(self._lock(team.node))

    def _lock(self, node: int) -> str:
        # A node with other devices is not of this team.
        return f"node {node} of {self.team.url} with {self.team.devices}"

    def _is_whole(self) -> bool:
        return all(self._locks.is_held(self._lock(node)) for node in range(self.team.nodes))

    def team_for(self, job: Job) -> Team | None:
        """Return a job's devices, or None if this node must not claim it now. The caller holds `trials`."""
        team = self.team
        if not job.every_device:
            return ONE_DEVICE
        if team.ranks(job.spec) <= team.alone.ranks(job.spec):
            return team.alone
        if self._is_whole():
            return None if team.node else team
        return None if clock.now() < self._gathered_by else team.alone

    def check_whole(self) -> None:
        """End a job that has lost a node, which its ranks would wait for."""
        with self._locks.holding("trials"):
            if not self._is_whole():
                raise Killed("Another node has left the search.")

    def invitation(self) -> str:
        return f"{self.team.url} {uuid.uuid4().hex}"

    def accept(self, tournament: Tournament, history: History) -> Job | None:
        """Return a job that the first node has invited this one to, once for each invitation."""
        for key in history.running if self.team.node else ():
            invitation = history.records[key].invitation or ""
            if invitation.startswith(f"{self.team.url} ") and invitation not in self._accepted:
                # Stages are functions of the history, so here too they name the job that was claimed.
                before = dataclasses.replace(history, running=history.running - {key})
                if (job := tournament.standings(before).next_job) and job.key == key:
                    self._accepted.add(invitation)
                    return job
        return None
