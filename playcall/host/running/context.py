"""What all the playbooks of one run share."""

import time

from playcall.host.planning.plan import Plan
from playcall.host.records import Records
from playcall.host.report import Status, Summary
from playcall.host.running.approvals import Approvals
from playcall.host.running.file_history import FileHistory
from playcall.host.running.hook import NotificationHook
from playcall.host.running.limits import Limits, RateLimitWaits
from playcall.host.running.listener import Listener
from playcall.host.running.live import LiveRecords
from playcall.host.running.meter import Meter
from playcall.host.running.provider_limits import ProviderLimits
from playcall.host.running.queueing import Queueing
from playcall.host.running.visits import VisitCounter
from playcall.host.settings import Settings


class RunContext:
    """A run's shared parts. None is ever replaced, and only its own methods change each."""

    def __init__(self, plan: Plan, records: Records, settings: Settings) -> None:
        self.plan = plan
        self.records = records
        self.settings = settings
        self.observer = settings.observer
        self.meter = Meter(plan, records, settings.max_usd)
        self.providers = ProviderLimits(records)
        visits = VisitCounter(plan, records, settings.max_visits)
        self.limits = Limits(self.meter, visits, self.providers)
        self.waits = RateLimitWaits(records, self.providers)
        self.approvals = Approvals(records)
        self.stores_approvals = settings.store_approvals and records.store is not None
        self.inbox = Listener(records)
        self.live = LiveRecords(records)
        self.hook = NotificationHook(plan, records, settings.notify)
        self.queueing = Queueing(records)
        self.files = FileHistory(plan, records, settings)
        entries = plan.entries.values()
        self.has_waker = plan.root is not None and any(it.works_side_by_side for it in entries)
        """Whether a step may take an answer or a timer while others work."""

    def summarise(self, status: Status, due: float | None = None) -> None:
        """Stage what listings show of the run."""
        if self.records.store is not None:
            if status in ("queued", "running") and self.plan.root is not None:
                due = time.time() if self.queueing.queued else 0.0  # What has begun goes first.
            title = self.records.title or ""
            needs = self.live.approvals, self.live.unanswered
            summary = Summary(status, title, self.meter.spend, due, *needs)
            self.records.summarise(str(self.plan.cwd), summary)
